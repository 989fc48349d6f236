//! A PTX interpreter that finds races and memory faults without a GPU.
