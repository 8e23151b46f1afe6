data_root: data/smoke
