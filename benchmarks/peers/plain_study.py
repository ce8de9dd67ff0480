"""The scripts that a user of pandas and scikit-learn would write in place of the command.

Its argument is fit, run, report or predict, and it runs in a folder that holds table.csv.
"""

import sys


def write_report(scores, predictions, path):
    """A page with the table, the scores by fold, and each model's predictions and residuals."""
    import base64
    import io

    from matplotlib.figure import Figure

    figures, names = [Figure()], predictions.columns.drop("y")
    axes = figures[0].subplots()
    for name, own in scores.groupby("model"):
        axes.plot(own["rmse"], [name] * len(own), "o")
    some = predictions[:2000]
    for name in names:
        figures.append(Figure((9, 4), layout="tight"))
        left, right = figures[-1].subplots(1, 2)
        left.plot(some[name], some["y"], ".")
        right.plot(some[name], some["y"] - some[name], ".")
    with open(path, "w") as page:
        page.write(scores.groupby("model")["rmse"].agg(["mean", "std"]).to_html())
        for figure in figures:
            figure.savefig(image := io.BytesIO(), format="png")
            page.write(
                f'<img src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
            )


def fit():
    from sklearn.linear_model import LinearRegression

    print(LinearRegression().fit([[1], [2], [3]], [3, 5, 7]).predict([[5]])[0])


def run():
    import joblib
    import pandas as pd
    from sklearn.linear_model import LassoCV, LinearRegression
    from sklearn.model_selection import KFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    X = pd.read_csv("table.csv", engine="pyarrow")
    y = X.pop("y")
    models = {"ols": LinearRegression(), "lasso": make_pipeline(StandardScaler(), LassoCV())}
    scores, predictions = [], pd.DataFrame({"y": y})
    for name, model in models.items():
        for train, test in KFold(5, shuffle=True, random_state=0).split(X):
            predicted = model.fit(X.iloc[train], y[train]).predict(X.iloc[test])
            predictions.loc[test, name] = predicted
            scores.append({"model": name, "rmse": ((y[test] - predicted) ** 2).mean() ** 0.5})
        joblib.dump(model.fit(X, y), f"{name}.joblib")
    pd.to_pickle((pd.DataFrame(scores), predictions), "study.pickle")
    report()


def report():
    import pandas as pd

    write_report(*pd.read_pickle("study.pickle"), "plain.html")


def predict():
    import joblib
    import pandas as pd

    X = pd.read_csv("table.csv", engine="pyarrow").drop(columns="y")
    pd.DataFrame({"prediction": joblib.load("ols.joblib").predict(X)}).to_csv(
        sys.stdout, index=False
    )


if __name__ == "__main__":
    {"fit": fit, "run": run, "report": report, "predict": predict}[sys.argv[1]]()
