data_root: data
