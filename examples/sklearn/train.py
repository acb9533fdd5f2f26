"""Support vector regression on scikit-learn's bundled diabetes data."""

import argparse

import joblib
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--C", type=float, default=1.0, help="the penalty for errors")
parser.add_argument("--gamma", type=float, default=0.1, help="how narrow the kernel is")
parser.add_argument("--kernel", choices=["rbf", "sigmoid"], default="rbf")
parser.add_argument("--out", default="model.joblib")
args = parser.parse_args()

x, x_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
model = make_pipeline(StandardScaler(), SVR(kernel=args.kernel, C=args.C, gamma=args.gamma))
print(f"validation r2: {cross_val_score(model, x, y, cv=5).mean():.4f}")
print(f"test r2: {model.fit(x, y).score(x_test, y_test):.4f}")
joblib.dump(model, args.out)
