"""The example notebook, the progress bar and completion, in a real kernel."""

import pytest

from tests.test_docs import ROOT

pytestmark = pytest.mark.stack

INTERRUPTED = """
import os, signal

kernel = os.getpgid(0)

def objective(params):
    if params["x"] == 3:
        os.killpg(kernel, signal.SIGINT)  # This is what the stop button does.
        signal.pause()
    return 1 / params["x"]

trialyard.tune(objective, {"x": range(5)}, trials=5, concurrency=1, tuner="GridSearch", id="exp")
"""


def test_the_example_runs_and_a_run_can_be_interrupted(yard, monkeypatch):
    nbclient = pytest.importorskip("nbclient", reason="needs the extra `test-frameworks`")
    import nbformat

    notebook = nbformat.read(ROOT / "examples/tune.ipynb", as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    interrupted = nbformat.v4.new_code_cell(INTERRUPTED, metadata={"tags": ["raises-exception"]})
    after = nbformat.v4.new_code_cell("trialyard.Experiment.open('exp').result()")
    notebook.cells += [interrupted, after]
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(yard.root / "jupyter"))
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(yard.project)}})
    client.km = client.create_kernel_manager()
    client.km.ip = "127.0.0.1"
    client.execute()

    shown = [output.data for cell in notebook.cells for output in cell.get("outputs", []) if "data" in output]
    finished, stopped = [data for data in shown if "<progress" in data.get("text/html", "")]
    assert '<progress value="16" max="16"' in finished["text/html"]
    assert sum("application/vnd.plotly.v1+json" in data for data in shown) == 5
    assert stopped["text/plain"].startswith("3/5  stopped")
    assert "2 succeeded, 1 failed, 1 cancelled\nbest so far: trial 2" in stopped["text/plain"]
    assert interrupted.outputs[-1].ename == "KeyboardInterrupt"
    assert "<table" in after.outputs[0].data["text/html"]
    yard.assert_nothing_left()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("trialyard.", "tune"),
        ("trialyard.trial.", "report"),
        ("trialyard.callbacks.", "LightningCallback"),
        ("trialyard.sklearn.", "SearchCV"),
        ("trialyard.optuna.", "Sampler"),
        ("trialyard.tune(f, {}).best.", "params"),
    ],
)
def test_an_editor_completes_names(typed, offered, tmp_path, monkeypatch):
    jedi = pytest.importorskip("jedi", reason="needs the extra `test-frameworks`")
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    project = jedi.Project(tmp_path, added_sys_path=[str(ROOT)])
    script = jedi.Script(f"import trialyard\n{typed}", project=project, environment=jedi.InterpreterEnvironment())
    assert offered in [completion.name for completion in script.complete()]
