"""Support vector regression on scikit-learn's bundled diabetes data. Run by hand, it scores the defaults."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from trialyard import trial

params = trial.params()
kernel = params.pop("kernel", {"_name": "rbf"})
model = make_pipeline(StandardScaler(), SVR(kernel=kernel.pop("_name"), max_iter=200_000, **kernel, **params))

x, x_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
trial.report(
    r2=cross_val_score(model, x, y, cv=5).mean(),  # what is tuned
    test_r2=model.fit(x, y).score(x_test, y_test),  # on data that the search never sees
)
