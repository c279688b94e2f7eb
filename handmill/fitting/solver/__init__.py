"""The general solver: robust Gauss-Newton on a right hand, for any list of residual terms, in millimetres."""
