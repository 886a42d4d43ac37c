"""TimeGrad and its whole-horizon variant."""
