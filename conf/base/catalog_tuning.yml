# The datasets of <task>_tuning. It keeps its own demonstrations and filters, so that no report can show them.

"{task}.tuning_demonstrations":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/01_raw/{task}/tuning_demonstrations
  stage: tuning
  metadata: {kedro-viz: {layer: demonstrations}}

"{task}.tuning_weights":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/tuning_weights
  stage: tuning
  metadata: {kedro-viz: {layer: weights}}

"{task}.tuning_calibration":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/tuning_calibration
  stage: tuning
  metadata: {kedro-viz: {layer: calibration}}

"{task}.tuning_filters":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/tuning_filters
  stage: tuning
  metadata: {kedro-viz: {layer: filter}}

"{task}.tuning_other_filters":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/tuning_other_filters
  stage: tuning
  metadata: {kedro-viz: {layer: filter}}

"{task}.studies":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/studies
  stage: tuning
  metadata: {kedro-viz: {layer: runs}}

"{task}.trials":
  type: handrail.project.datasets.TableDataset
  filepath: ${globals:data_root}/08_reporting/{task}/tuning/trials.csv
  metadata: {kedro-viz: {layer: reporting, preview_args: {nrows: 40}}}

"{task}.best_values":
  type: handrail.project.datasets.ParametersDataset
  filepath: ${globals:data_root}/08_reporting/{task}/tuning/parameters_{task}_tuned.yml
  metadata: {kedro-viz: {layer: reporting}}

"{task}.tuning_figures":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/tuning/figures
  metadata: {kedro-viz: {layer: reporting}}
