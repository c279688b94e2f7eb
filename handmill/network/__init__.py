"""The mesh network of Kulon et al. 2020, sections 4 and 5: its data, training, evaluation and use."""
