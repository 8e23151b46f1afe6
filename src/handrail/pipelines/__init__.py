"""One modular pipeline for each stage. Nodes only say which jobs a stage has; `experiment` does them."""
