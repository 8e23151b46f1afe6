data_root: data/paper
