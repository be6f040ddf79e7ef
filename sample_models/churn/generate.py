"""Write the files of a typical repository: a raw table, a network, and the steps that were fitted beside it.

The data is synthetic. Run `python generate.py` in this directory, with scikit-learn and pandas installed.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import LabelEncoder, OneHotEncoder, StandardScaler

import mlpalg
from mlpalg.graph import build

ROW_COUNT = 1000


def generate_customers(rng: np.random.Generator) -> pd.DataFrame:
    frame = pd.DataFrame(
        {
            "CustomerId": 15_600_000 + rng.permutation(ROW_COUNT),
            "CreditScore": rng.normal(650, 90, ROW_COUNT).astype(int),
            "Geography": rng.choice(["France", "Germany", "Spain"], ROW_COUNT, p=[0.5, 0.25, 0.25]),
            "Gender": rng.choice(["Female", "Male"], ROW_COUNT),
            "Age": rng.integers(18, 75, ROW_COUNT),
            "Balance": rng.gamma(3, 25_000, ROW_COUNT).round(2),
            "Products": rng.integers(1, 5, ROW_COUNT),
        }
    )
    logits = (frame.Age - 55) / 5 + frame.Balance / 30_000 - frame.CreditScore / 100 + 1.5 * (frame.Products - 2) ** 2
    logits += 3 * (frame.Geography == "Germany") + 2 * (frame.Gender == "Female")
    frame["Exited"] = (logits + rng.logistic(size=ROW_COUNT) > 0).astype(int)
    frame["Balance"] = frame.Balance.mask(rng.random(ROW_COUNT) < 0.05)
    return frame


def write_repository(frame: pd.DataFrame) -> float:
    """Write the steps and the network, and return the accuracy that scikit-learn computes."""
    x = frame.drop(columns=["CustomerId", "Exited"])
    steps = {
        "imputer": SimpleImputer(strategy="median"),
        "gender_encoder": LabelEncoder(),
        "geo_encoder": OneHotEncoder(sparse_output=False),
        "scaler": StandardScaler(),
    }
    x[["Balance"]] = steps["imputer"].fit_transform(x[["Balance"]])
    x["Gender"] = steps["gender_encoder"].fit_transform(x.Gender)
    indicators = steps["geo_encoder"].fit_transform(x[["Geography"]])
    x[steps["geo_encoder"].get_feature_names_out()] = indicators
    scaled = steps["scaler"].fit_transform(x.drop(columns="Geography"))
    for name, step in steps.items():
        Path(f"{name}.pkl").write_bytes(pickle.dumps(step))
    model = MLPClassifier((16, 8), alpha=1, learning_rate_init=0.01, random_state=0).fit(scaled, frame.Exited)
    layers = list(zip(model.coefs_, model.intercepts_, ["relu", "relu", "sigmoid"], strict=True))
    mlpalg.save(mlpalg.Network(build.chain(layers)), "model.h5")
    return float(model.score(scaled, frame.Exited))


if __name__ == "__main__":
    customers = generate_customers(np.random.default_rng(0))
    customers.to_csv("churn.csv", index=False)
    print(f"Accuracy in scikit-learn: {write_repository(customers)}")
