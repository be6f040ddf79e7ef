"""Binary table formats: `arrays` stored as `npy` or in `hdf5`, `parquet`, and `excel` workbooks."""
