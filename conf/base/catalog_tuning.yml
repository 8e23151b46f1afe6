# The datasets of <task>_tuning. It keeps its own demonstrations and filters, so that no report can show them.

"{task}.tuning_demonstrations":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/01_raw/{task}/tuning_demonstrations
  stage: tuning
  metadata:
    description: Demonstrations for tuning's own seeds.
    kedro-viz: {layer: demonstrations}

"{task}.tuning_weights":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/tuning_weights
  stage: tuning
  metadata:
    description: The Safety Transformer for tuning's own seeds, with no threshold yet.
    kedro-viz: {layer: weights}

"{task}.tuning_calibration":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/tuning_calibration
  stage: tuning
  metadata:
    description: The Safety Transformer's threshold for tuning's own seeds.
    kedro-viz: {layer: calibration}

"{task}.tuning_filters":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/tuning_filters
  stage: tuning
  metadata:
    description: The finished Safety Transformer for tuning's own seeds.
    kedro-viz: {layer: filter}

"{task}.tuning_other_filters":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/tuning_other_filters
  stage: tuning
  metadata:
    description: Each other filter, fitted for tuning's own seeds.
    kedro-viz: {layer: filter}

"{task}.studies":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/studies
  stage: tuning
  metadata:
    description: Each method's search, as one entry for each trial.
    kedro-viz: {layer: runs}

"{task}.trials":
  type: handrail.project.datasets.TableDataset
  filepath: ${globals:data_root}/08_reporting/{task}/tuning/trials.csv
  metadata:
    description: Every trial's values, score and violations.
    kedro-viz: {layer: reporting}

"{task}.best_values":
  type: handrail.project.datasets.ParametersDataset
  filepath: ${globals:data_root}/08_reporting/{task}/tuning/parameters_{task}_tuned.yml
  metadata:
    description: Each method's best values. Copy the file into conf/ to use them.
    kedro-viz: {layer: reporting}

"{task}.tuning_figures":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/tuning/figures
  metadata:
    description: Figures of each method's search.
    kedro-viz: {layer: reporting}
