# One factory for each kind of artefact. A store holds a folder for each seed, or each method and seed.

"{task}.simulated_logs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/01_raw/{task}/simulated_logs
  stage: safe_data
  metadata: {kedro-viz: {layer: demonstrations}}

"{task}.demonstrations":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/01_raw/{task}/demonstrations
  stage: safe_data
  metadata: {kedro-viz: {layer: demonstrations}}

"{task}.coverage":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/02_intermediate/{task}/coverage
  stage: dataset_analysis
  metadata: {kedro-viz: {layer: analysis}}

"{task}.offline_runs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/offline_runs
  stage: dataset_analysis
  metadata: {kedro-viz: {layer: analysis}}

"{task}.weights":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/weights
  stage: transformer_training
  metadata: {kedro-viz: {layer: weights}}

"{task}.calibration":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/calibration
  stage: calibration
  metadata: {kedro-viz: {layer: calibration}}

"{task}.safety_transformer":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/safety_transformer
  stage: calibration
  metadata: {kedro-viz: {layer: filter}}

"{task}.filters":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/filters
  stage: transformer_training
  metadata: {kedro-viz: {layer: filter}}

"{task}.stress_runs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/stress_runs
  stage: stress_test
  metadata: {kedro-viz: {layer: runs}}

"{task}.training_runs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/training_runs
  stage: rl_training
  metadata: {kedro-viz: {layer: runs}}

# What the two halves of training, and of tuning, tell the node that gathers them.
"{task}.unfiltered_{kind}": {type: MemoryDataset, copy_mode: assign, metadata: {kedro-viz: {layer: runs}}}
"{task}.filtered_{kind}": {type: MemoryDataset, copy_mode: assign, metadata: {kedro-viz: {layer: runs}}}

"{task}.evaluations":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/evaluations
  stage: evaluation
  metadata: {kedro-viz: {layer: evaluation}}

"{task}.guarantees":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/guarantees
  stage: evaluation
  metadata: {kedro-viz: {layer: evaluation}}

"{task}.rival_runs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/rival_runs
  stage: rivals
  metadata: {kedro-viz: {layer: runs}}

"{task}.sweep_runs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/sweep_runs
  stage: sweep
  metadata: {kedro-viz: {layer: runs}}

"{task}.results":
  type: handrail.project.datasets.TableDataset
  filepath: ${globals:data_root}/08_reporting/{task}/results.csv
  metadata: {kedro-viz: {layer: reporting, preview_args: {nrows: 40}}}

"{task}.intervals":
  type: handrail.project.datasets.TableDataset
  filepath: ${globals:data_root}/08_reporting/{task}/intervals.csv
  metadata: {kedro-viz: {layer: reporting, preview_args: {nrows: 40}}}

"{task}.rivals":
  type: handrail.project.datasets.TableDataset
  filepath: ${globals:data_root}/08_reporting/{task}/rivals.csv
  metadata: {kedro-viz: {layer: reporting, preview_args: {nrows: 40}}}

"{task}.sweep":
  type: handrail.project.datasets.TableDataset
  filepath: ${globals:data_root}/08_reporting/{task}/sweep.csv
  metadata: {kedro-viz: {layer: reporting, preview_args: {nrows: 40}}}

"{task}.coverage_figures":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/dataset_analysis
  metadata: {kedro-viz: {layer: analysis}}

"{task}.calibration_figures":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/calibration
  metadata: {kedro-viz: {layer: calibration}}

"{task}.stress_figures":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/stress_test
  metadata: {kedro-viz: {layer: evaluation}}

"{task}.evaluation_figures":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/evaluation
  metadata: {kedro-viz: {layer: reporting}}

"{task}.rivals_figure":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/rivals
  metadata: {kedro-viz: {layer: reporting}}

"{task}.sweep_figure":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/sweep
  metadata: {kedro-viz: {layer: reporting}}

"{task}.report":
  type: handrail.project.datasets.PageDataset
  filepath: ${globals:data_root}/08_reporting/{task}/report.html
  metadata: {kedro-viz: {layer: reporting}}
