# One factory for each kind of artefact. A store holds a folder for each seed, or each method and seed.
# kedro-viz shows a description at the head of the dataset's preview.

stores:
  type: handrail.project.datasets.PassedDataset
  metadata:
    description: Lets a node open what its own output holds already, so that it does only what is missing or stale.

"{task}.simulated_logs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/01_raw/{task}/simulated_logs
  stage: safe_data
  metadata:
    description: Simulated patients' glucose, insulin and meals, for a study that has no real logs.
    kedro-viz: {layer: demonstrations}

"{task}.demonstrations":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/01_raw/{task}/demonstrations
  stage: safe_data
  metadata:
    description: The log that filters and warm starts learn from, with its safe steps marked `kept`.
    kedro-viz: {layer: demonstrations}

"{task}.coverage":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/02_intermediate/{task}/coverage
  stage: dataset_analysis
  metadata:
    description: Which states and actions the demonstrations cover; of glucose logs, each patient's clinical metrics.
    kedro-viz: {layer: analysis}

"{task}.offline_runs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/offline_runs
  stage: dataset_analysis
  metadata:
    description: Policies that were trained on the demonstrations alone.
    kedro-viz: {layer: analysis}

"{task}.weights":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/weights
  stage: transformer_training
  metadata:
    description: The trained Safety Transformer, with no threshold yet, and its learning curve.
    kedro-viz: {layer: weights}

"{task}.calibration":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/calibration
  stage: calibration
  metadata:
    description: The Safety Transformer's threshold, and any rollouts that certified it.
    kedro-viz: {layer: calibration}

"{task}.safety_transformer":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/safety_transformer
  stage: calibration
  metadata:
    description: The finished Safety Transformer. `handrail.load` opens a seed's folder.
    kedro-viz: {layer: filter}

"{task}.filters":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/filters
  stage: transformer_training
  metadata:
    description: >-
      Each other fitted filter that the methods use, such as the look-ahead. `handrail.load` opens a seed's folder.
    kedro-viz: {layer: filter}

"{task}.stress_runs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/stress_runs
  stage: stress_test
  metadata:
    description: How often random, extreme and adversarial drivers caused a violation under each filter.
    kedro-viz: {layer: runs}

"{task}.training_runs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/06_models/{task}/training_runs
  stage: rl_training
  metadata:
    description: Each method's trained policy, its learning curves, and the violations that training cost.
    kedro-viz: {layer: runs}

"{task}.unfiltered_{kind}": &part
  type: handrail.project.datasets.PassedDataset
  metadata:
    description: Which runs one kind of method stored. The next node gathers them, and its output shows their results.
    kedro-viz: {layer: runs}
"{task}.filtered_{kind}": *part
"{task}.warm_{kind}": *part

"{task}.evaluations":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/evaluations
  stage: evaluation
  metadata:
    description: >-
      Each final policy on fresh episodes: alone in `evaluation`, and under the filter in `evaluation_shielded`.
    kedro-viz: {layer: evaluation}

"{task}.guarantees":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/guarantees
  stage: evaluation
  metadata:
    description: Further episodes of each final policy, and the confidence intervals that they give.
    kedro-viz: {layer: evaluation}

"{task}.rival_runs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/rival_runs
  stage: rivals
  metadata:
    description: Stress tests of simpler filters, each fitted to shares of the demonstrations.
    kedro-viz: {layer: runs}

"{task}.sweep_runs":
  type: handrail.project.datasets.ShelfDataset
  filepath: ${globals:data_root}/07_model_output/{task}/sweep_runs
  stage: sweep
  metadata:
    description: The constrained methods under other cost limits. A run is named `<method>_at_<limit>`.
    kedro-viz: {layer: runs}

"{task}.results":
  type: handrail.project.datasets.TableDataset
  filepath: ${globals:data_root}/08_reporting/{task}/results.csv
  metadata:
    description: >-
      Every metric of every method. `evaluation` is a final policy alone, `evaluation_shielded` the same under the
      filter, and a violation an unsafe step.
    kedro-viz: {layer: reporting}

"{task}.intervals":
  type: handrail.project.datasets.TableDataset
  filepath: ${globals:data_root}/08_reporting/{task}/intervals.csv
  metadata:
    description: Confidence intervals, from `low` to `high`, on each final policy's return and risk.
    kedro-viz: {layer: reporting}

"{task}.rivals":
  type: handrail.project.datasets.TableDataset
  filepath: ${globals:data_root}/08_reporting/{task}/rivals.csv
  metadata:
    description: Each simpler filter's metrics, by driver and number of demonstrations.
    kedro-viz: {layer: reporting}

"{task}.sweep":
  type: handrail.project.datasets.TableDataset
  filepath: ${globals:data_root}/08_reporting/{task}/sweep.csv
  metadata:
    description: Each constrained method's metrics, by cost limit.
    kedro-viz: {layer: reporting}

"{task}.coverage_figures":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/dataset_analysis
  metadata:
    description: Figures of what the demonstrations hold.
    kedro-viz: {layer: analysis}

"{task}.calibration_figures":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/calibration
  metadata:
    description: Figures of the Safety Transformer's training and threshold.
    kedro-viz: {layer: calibration}

"{task}.stress_figures":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/stress_test
  metadata:
    description: Figures of the stress test's worst episodes.
    kedro-viz: {layer: evaluation}

"{task}.evaluation_figures":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/evaluation
  metadata:
    description: Figures of training and of the final policies.
    kedro-viz: {layer: reporting}

"{task}.rivals_figure":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/rivals
  metadata:
    description: Each simpler filter's results, over the number of demonstrations.
    kedro-viz: {layer: reporting}

"{task}.sweep_figure":
  type: handrail.project.datasets.GalleryDataset
  filepath: ${globals:data_root}/08_reporting/{task}/figures/sweep
  metadata:
    description: Return and cost over training, under each cost limit.
    kedro-viz: {layer: reporting}

"{task}.report":
  type: handrail.project.datasets.PageDataset
  filepath: ${globals:data_root}/08_reporting/{task}/report.html
  metadata:
    description: The task's report, with its verdict, tables and figures. Open the file in a browser.
    kedro-viz: {layer: reporting}
