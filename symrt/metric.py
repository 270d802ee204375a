"""Evaluation metrics."""

from symrt.training.metrics.base import (
    CompositeEvalMetric,
    EvalMetric,
    alias,
    check_label_shapes,
    create,
    register,
)
from symrt.training.metrics.classification import (
    AUC,
    F1,
    MCC,
    PCC,
    Accuracy,
    BinaryAccuracy,
    CrossEntropy,
    LogLoss,
    NegativeLogLikelihood,
    Perplexity,
    TopKAccuracy,
)
from symrt.training.metrics.custom import CustomMetric, np
from symrt.training.metrics.ranking import NDCGAtK, RecallAtK
from symrt.training.metrics.regression import MAE, MSE, RMSE, Loss, PearsonCorrelation

__all__ = [
    "AUC",
    "F1",
    "MAE",
    "MCC",
    "MSE",
    "PCC",
    "RMSE",
    "Accuracy",
    "BinaryAccuracy",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "LogLoss",
    "Loss",
    "NDCGAtK",
    "NegativeLogLikelihood",
    "PearsonCorrelation",
    "Perplexity",
    "RecallAtK",
    "TopKAccuracy",
    "alias",
    "check_label_shapes",
    "create",
    "np",
    "register",
]
