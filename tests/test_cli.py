"""The command line, as a user runs it."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import log_loss

import gpuboost as gb
from gpuboost.cli import checkpoint, demo, main, trained
from gpuboost.cli.arguments import COMMANDS, flag_of
from gpuboost.data.files import delimited
from gpuboost.params import PARAMETERS
from tests.support import assert_same_trees

FEATURES = ["size", "shop", "noise"]
TRAIN = "train t.csv --target bought --ignore price --model m.json --max-depth 3"


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    size, shop = rng.integers(50, size=300) / 2, rng.choice(["007", "7", "A1", "B2", "C3"], 300)
    price = size / 8 + 3 * (shop == "007") + rng.standard_normal(300)
    frame = pd.DataFrame({"size": size, "shop": shop, "noise": rng.integers(9, size=300)})
    frame = frame.assign(price=price.round(3), bought=np.where(price > 2, "yes", "no"))
    monkeypatch.chdir(tmp_path)
    frame.to_csv("t.csv", index=False)
    return frame


@pytest.fixture
def run(capsys):
    """Return a command's JSON, with what it printed beside it under "text"."""

    def run(line, *more):
        capsys.readouterr()
        status = main([*line.split(), *more, "--json"])
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out) | {"text": err}

    return run


@pytest.fixture
def refused(capsys):
    """Return the one line of a command that fails and changes no file."""

    def refused(line):
        before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
        assert main(line.split()) in (1, 2)
        assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
        (message,) = [line for line in capsys.readouterr().err.splitlines() if "note" not in line]
        return message

    return refused


def content(name):
    return Path(name).read_bytes()


def test_train_says_what_it_inferred_and_stops_early(run):
    result = run(TRAIN)
    assert (result["rows"], result["validation_rows"], result["task"]) == (300, 30, "binary")
    assert result["columns"] == {
        "numbers": ["size", "noise"],
        "categories": ["shop"],
        "target": ["bought"],
    }
    for fact in ("300 rows", "shop (5)", "binary:logistic", "no, yes", "m.run.json"):
        assert fact in result["text"]
    losses = result["history"]["valid"]["logloss"]
    assert result["rounds"] == np.argmin(losses) + 1 == len(losses) - 20
    assert result["scores"] == {"logloss": min(losses)}
    assert gb.Booster(model_file="m.json").num_boosted_rounds() == result["rounds"]
    assert result["peak_memory"]["host_bytes"] > 10**7
    assert json.loads(content("m.run.json")) | {"text": result["text"]} == result


def test_the_commands_give_the_librarys_numbers(run, frame):
    run(TRAIN + " --validation-fraction 0 --rounds 5 --eta 0.2 --min_child_weight=2")
    params = {"objective": "binary:logistic", "max_depth": 3, "eta": 0.2, "min_child_weight": 2}
    data = gb.DMatrix(frame[FEATURES], frame.bought == "yes")
    booster = gb.train(params, data, 5)
    chance = booster.predict(data)

    run("predict m.json t.csv --output p.parquet --keep shop")
    assert pq.read_table("p.parquet").to_pydict() == {
        "shop": frame.shop.tolist(),
        "prediction": np.where(chance > 0.5, "yes", "no").tolist(),
        "probability_no": (1 - chance).tolist(),
        "probability_yes": chance.tolist(),
    }
    scores = run("evaluate m.json t.csv")["scores"]
    assert list(scores) == ["logloss", "error", "auc"]
    assert scores["logloss"] == pytest.approx(log_loss(frame.bought, chance))

    result = run("explain m.json t.csv --output s.parquet --max-rows 40")
    shap = booster.predict(data, pred_contribs=True)[:40]
    np.testing.assert_array_equal(pd.read_parquet("s.parquet"), shap)
    means = {row["name"]: row["mean_abs_shap"] for row in result["features"]}
    assert means == pytest.approx(dict(zip(FEATURES, np.abs(shap).mean(axis=0), strict=False)))
    assert run("explain m.json")["features"][-1]["name"] == "noise"

    result = run("cv t.csv --target price --ignore bought --rounds 4 --nfold 3 --output o.csv")
    expected = gb.cv({}, gb.DMatrix(frame[FEATURES], frame.price), 4, 3, full_output=True)
    means = expected.history["test-rmse-mean"][: result["rounds"]]
    assert result["history"]["test-rmse-mean"] == means.tolist()
    np.testing.assert_allclose(pd.read_csv("o.csv").prediction, expected.predictions)


def test_the_gpu_writes_the_same_file(run, cuda):
    run(TRAIN + " --rounds 3 --device cpu")
    result = run(TRAIN + " --rounds 3 --device cuda --model g.json")
    assert content("g.json") == content("m.json")
    assert result["device"]["gpu"] and result["peak_memory"]["gpu_bytes"] > 0


def test_a_european_export_and_parquet_give_the_same_model(run, frame):
    run(TRAIN + " --rounds 3")
    text = frame.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    Path("e.csv").write_bytes(("Verkäufe\r\n\r\n" + text).encode("cp1252"))
    frame.astype({"noise": float}).to_parquet("t.parquet")
    for name in ("e.csv", "t.parquet"):
        run(TRAIN.replace("t.csv", name) + " --rounds 3 --model other.json")
        assert_same_trees(gb.Booster(model_file="other.json"), gb.Booster(model_file="m.json"))


def test_prediction_takes_its_types_from_the_model(run, frame):
    run("train t.csv --target price --ignore bought --rounds 5 --model m.json")
    rows = frame[frame.shop.isin(["007", "7"])]
    expected = gb.Booster(model_file="m.json").inplace_predict(rows[FEATURES])
    rows[FEATURES[::-1]].rename(columns=str.upper).to_csv("reordered.csv", index=False)
    rows.to_csv("bare.csv", index=False, header=False)
    rows[FEATURES].to_csv("bare_features.csv", index=False, header=False)
    for name in ("reordered", "bare", "bare_features"):
        run(f"predict m.json {name}.csv --output p.parquet")
        np.testing.assert_array_equal(pd.read_parquet("p.parquet").prediction, expected)
    Path("new.csv").write_text("size,shop,noise\n1,Z9,1\n1,,1\n1,7,1\n")
    assert "1 rows have a new category" in run("predict m.json new.csv --output p.csv")["text"]
    new = gb.Booster(model_file="m.json").inplace_predict(
        pd.read_csv("new.csv", dtype={"shop": str})
    )
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, new)


def test_a_model_from_python_keeps_its_own_categories(run, frame):
    names = {"007": " padded", "7": "NA", "A1": "None"}
    x = frame[FEATURES].replace({"shop": names}).astype({"noise": "category"})
    booster = gb.train({}, gb.DMatrix(x, frame.price), 5)
    booster.save_model("m.ubj")
    x.to_csv("x.csv", index=False)
    run("predict m.ubj x.csv --output p.parquet")
    np.testing.assert_array_equal(
        pd.read_parquet("p.parquet").prediction, booster.inplace_predict(x)
    )


def test_an_xgboost_model_without_names_takes_columns_by_position(run, frame, xgboost):
    x, y = frame[["size", "noise"]].to_numpy(), frame.noise % 3
    params = {"objective": "multi:softmax", "num_class": 3}
    booster = xgboost.train(params, xgboost.DMatrix(x, y), 2)
    booster.save_model("x.json")
    run("predict x.json t.csv --ignore shop --ignore price --keep bought --output p.csv.gz")
    found = pd.read_csv("p.csv.gz")
    np.testing.assert_array_equal(found.prediction, booster.predict(xgboost.DMatrix(x)))
    np.testing.assert_allclose(found.filter(like="probability").sum(axis=1), 1)


def test_missing_markers_travel_with_the_model(run, frame):
    frame.assign(size=frame["size"].where(frame.price < 3, -999)).to_csv("t.csv", index=False)
    run(TRAIN + " --rounds 3 --na-values=-999")
    Path("new.csv").write_text("size,shop,noise\n-999,7,1\n,7,1\n0,7,1\n")
    pd.read_csv("new.csv").to_parquet("new.parquet")
    for name in ("new.csv", "new.parquet"):
        run(f"predict m.json {name} --output p.csv")
        marked, empty, least = pd.read_csv("p.csv").probability_yes
        assert marked == empty > least


def test_predict_works_in_batches_and_keeps_the_order(run, monkeypatch):
    run(TRAIN + " --rounds 3")
    run("predict m.json t.csv --output whole.csv --keep price")
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1000)
    monkeypatch.setattr(trained, "_RESULT_CELLS", 30)
    sizes, predict = [], gb.Booster.predict
    monkeypatch.setattr(
        gb.Booster,
        "predict",
        lambda self, data, **more: sizes.append(data.num_row()) or predict(self, data, **more),
    )
    run("predict m.json t.csv --output parts.csv --keep price")
    assert content("parts.csv") == content("whole.csv") and max(sizes) == 30


def test_text_stays_text_in_a_spreadsheet(run, frame):
    notes = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "-5"] * 50
    labels = frame.bought.replace("yes", "=cmd()")
    frame.assign(bought=labels, **{"=id": notes}).to_csv("t.csv", index=False)
    run(TRAIN + " --rounds 3 --ignore =id")
    run("predict m.json t.csv --output p.csv --keep =id")
    with open("p.csv") as file:
        header, *rows = csv.reader(file)
    assert header[:2] == ["'=id", "prediction"]
    assert [row[0] for row in rows[:6]] == ["'" + note for note in notes[:5]] + ["-5"]
    assert {row[1] for row in rows} == {"'=cmd()", "no"}


@pytest.mark.parametrize(
    ("target", "options", "objective", "columns"),
    [
        (lambda f: f.price, "", "reg:squarederror", ["prediction"]),
        (lambda f: f.noise * 10, "", "reg:squarederror", ["prediction"]),
        (lambda f: f.noise % 3, "--task regression", "reg:squarederror", ["prediction"]),
        (lambda f: f.noise % 3 + 1, "", "multi:softprob", [1, 2, 3]),
        (lambda f: np.sign(f.price - 2.0005), "", "binary:logistic", [-1, 1]),
        (lambda f: f.price > 2, "", "binary:logistic", [False, True]),
        (lambda f: f.noise, "--objective count:poisson", "count:poisson", ["prediction"]),
        (lambda f: f.noise % 3, "--qid shop", "rank:ndcg", ["prediction"]),
        (
            lambda f: f.price,
            "--target size",
            "reg:squarederror",
            ["prediction_y", "prediction_size"],
        ),
        (
            lambda f: f.price,
            "--objective reg:quantileerror --quantile-alpha 0.1,0.9",
            "reg:quantileerror",
            ["prediction_0.1", "prediction_0.9"],
        ),
    ],
)
def test_the_task_follows_the_target(run, frame, target, options, objective, columns):
    frame[FEATURES].assign(y=target(frame)).to_csv("t.csv", index=False)
    result = run(f"train t.csv --target -1 --model m.json --rounds 2 --max-depth 2 {options}")
    assert result["objective"] == objective
    if not isinstance(columns[0], str):
        assert result["classes"] == columns
        columns = ["prediction", *(f"probability_{label}" for label in columns)]
    assert run("predict m.json t.csv --output p.csv")["columns"] == columns
    assert np.isfinite(list(run("evaluate m.json t.csv")["scores"].values())).all()


def test_validation_file_weights_offsets_and_dates(run, frame):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["size"] * 2, "D")
    frame = frame.assign(day=days, w=frame.noise + 1, offset=frame["size"] / 8)
    frame = frame[["day", "shop", "w", "offset", "price"]]
    frame[:200].to_csv("t.csv", index=False)
    frame[200:].to_csv("v.csv", index=False)
    options = "--weight w --base-margin offset --valid v.csv --rounds 4 --model m.json"
    result = run(f"train t.csv --target price {options}")
    assert result["columns"]["dates"] == ["day"] and result["validation_rows"] == 100
    run("predict m.json v.csv --output p.csv")
    errors = pd.read_csv("p.csv").prediction - frame.price[200:].to_numpy()
    expected = np.sqrt(np.average(errors**2, weights=frame.w[200:]))
    assert result["scores"]["rmse"] == pytest.approx(expected)
    assert run("evaluate m.json v.csv")["scores"]["rmse"] == pytest.approx(expected)


def test_a_decimal_target_is_a_number(run, frame):
    table = pa.table({"x": frame["size"], "y": pa.array(frame.price).cast(pa.decimal128(9, 3))})
    pq.write_table(table, "t.parquet")
    assert run("train t.parquet --target y --model m.json --rounds 1")["task"] == "regression"


def test_integer_categories_too_long_for_a_float_stay_apart(run):
    x = pd.DataFrame({"key": pd.Categorical([2**60, 2**60 + 1] * 5)})
    booster = gb.train({}, gb.DMatrix(x, [0, 1] * 5), 2)
    booster.save_model("m.json")
    x.to_csv("x.csv", index=False)
    run("predict m.json x.csv --output p.parquet")
    np.testing.assert_array_equal(
        pd.read_parquet("p.parquet").prediction, booster.inplace_predict(x)
    )


def test_libsvm_files(run, frame):
    x = frame[["size", "noise"]].to_numpy()
    dump_svmlight_file(x, np.where(frame.price > 2, 1, -1), "t.svm")
    assert run("train t.svm --model m.json --rounds 3")["classes"] == [-1, 1]
    run("predict m.json t.svm --output p.parquet")
    expected = gb.Booster(model_file="m.json").inplace_predict(x)
    np.testing.assert_array_equal(pd.read_parquet("p.parquet").probability_1, expected)
    assert run("evaluate m.json t.svm")["scores"]["auc"] > 0.7


def test_an_id_is_pointed_out(run, frame):
    frame.assign(id=[f"c{i}" for i in range(300)], n=range(300)).to_csv("t.csv", index=False)
    result = run(TRAIN + " --rounds 1")
    assert "'id' is left out" in result["text"] and "'n' looks like a row number" in result["text"]
    assert result["columns"]["categories"] == ["shop"]
    assert run(TRAIN + " --rounds 1 --categorical id")["columns"]["categories"] == ["shop", "id"]


def test_a_config_file_yields_to_the_command_line(run):
    Path("conf").mkdir()
    Path("conf/c.toml").write_text(
        'data = "../t.csv"\ntarget = "bought"\nignore = ["price"]\nn_estimators = 3\nnfold = 2\n'
        "[params]\nmax-depth = 3\neta = 0.9\nmonotone_constraints = {size = 1}\n"
    )
    run("train --config conf/c.toml --learning-rate 0.5 --model c.json")
    run(TRAIN + " --rounds 3 --eta 0.5", "--monotone-constraints", '{"size": 1}')
    assert content("c.json") == content("m.json")
    assert run("cv --config conf/c.toml")["folds"] == 2


def test_a_record_repeats_its_run_from_another_folder(run, refused, monkeypatch):
    run(TRAIN + " --rounds 4 --subsample 0.7 --seed 5 --reg-gamma 0.1 --eval-metric auc")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert run("train --repeat ../m.run.json --model again.json")["is_identical"]
    assert content("again.json") == content("../m.json")
    assert not run("train --repeat ../m.run.json --model again.json --seed 6")["is_identical"]
    Path("../t.csv").write_bytes(content("../t.csv") + b"1,7,1,1,no\n")
    assert "files differ" in refused("train --repeat ../m.run.json --model again.json")


@pytest.mark.parametrize(
    "options",
    [
        "--target bought --ignore price --subsample 0.8 --categorical noise",
        "--target price --ignore bought --weight noise --cache . --valid t.csv",
        "--target noise --ignore price --qid shop --validation-fraction 0.3",
    ],
)
def test_a_streamed_data_set_gives_the_same_model(run, frame, options):
    frame.assign(id=[f"c{i}" for i in range(300)]).to_parquet("set", partition_cols=["shop"])
    line = f"train set --rounds 3 --max-depth 3 {options}"
    whole = run(line.replace(" --cache .", "") + " --model whole.json")
    assert "shop" in whole["columns"].get("qid", whole["columns"]["categories"])
    streamed = run(line + " --model m.json --stream")
    assert content("m.json") == content("whole.json") and streamed["history"] == whole["history"]
    assert run("train --repeat m.run.json --model again.json")["is_identical"]


def test_the_report(run):
    run(TRAIN + " --rounds 2 --report r.html")
    assert b"shop" in content("r.html")


def interrupt_after(monkeypatch, n_rounds):
    save = checkpoint.State.save

    def save_and_stop(state, path):
        save(state, path)
        if state.n_rounds == n_rounds:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.State, "save", save_and_stop)


@pytest.mark.parametrize(
    "options",
    [
        "--eta 0.9 --subsample 0.7 --colsample-bynode 0.7",
        "--eta 0.9 --booster dart --rate-drop 0.3",
        "--booster gblinear --ignore shop --feature-selector shuffle --rounds 8",
        "--validation-fraction 0 --early-stopping-rounds 0 --rounds 3",
    ],
)
def test_a_run_stopped_after_any_round_resumes_to_the_same_model(run, monkeypatch, options):
    line = f"train t.csv --target price --ignore bought --early-stopping-rounds 2 {options}"
    unbroken = run(line + " --model whole.json")
    line += " --model m.json --checkpoint c.zip --checkpoint-seconds 0 --resume"
    for n_rounds in range(1, unbroken["rounds_trained"] + 1):
        with monkeypatch.context() as patch:
            interrupt_after(patch, n_rounds)
            assert main(line.split()) == 130
        assert not Path("m.json").exists()
    resumed = run(line)
    assert content("m.json") == content("whole.json") and not Path("c.zip").exists()
    assert resumed["history"] == unbroken["history"]


def test_a_gpu_checkpoint_resumes_on_the_cpu(run, monkeypatch, cuda):
    monkeypatch.setattr("gpuboost.boosting.loop._BATCH_SECONDS", 1e3)  # The GPU runs ahead.
    run(TRAIN + " --rounds 5 --device cpu --model whole.json")
    line = TRAIN + " --rounds 5 --checkpoint c.zip --checkpoint-seconds 0 --resume --device"
    with monkeypatch.context() as patch:
        interrupt_after(patch, 3)
        assert main([*line.split(), "cuda"]) == 130
    run(line, "cpu")
    assert content("m.json") == content("whole.json")


def test_a_killed_process_resumes_to_the_same_model(run, refused):
    line = TRAIN + " --subsample 0.5 --rounds 60 --early-stopping-rounds 60 --device cpu"
    run(line + " --model whole.json")
    line += " --checkpoint c.zip --checkpoint-seconds 0"
    environment = os.environ | {"PYTHONPATH": str(Path(gb.__file__).parents[1])}
    with subprocess.Popen(
        [sys.executable, "-m", "gpuboost", *line.split()], env=environment
    ) as child:
        while not Path("c.zip").exists() and child.poll() is None:
            time.sleep(0.002)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    assert "add --resume" in refused(line)
    assert "differs in seed" in refused(line + " --resume --seed 1")
    assert "resuming" in run(line + " --resume")["text"]
    assert content("m.json") == content("whole.json")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train t.csv --model m.json", "--target is required; the columns are size, shop"),
        ("train t.csv --target bougth --model m.json", "the nearest is 'bought'"),
        ("train absent.csv --target y --model m.json", "absent.csv matches no file"),
        (TRAIN + " --max-dept 3", "the nearest is --max-depth"),
        (TRAIN + " --subsample 2", "subsample must be a number in (0, 1], not '2'"),
        (TRAIN + " --rounds 0", "--rounds must be at least 1"),
        (TRAIN + " --resume", "no effect without --checkpoint"),
        (TRAIN + " --checkpoint t.csv --resume", "reads or writes it already"),
        (TRAIN + " --checkpoint bad.csv --resume", "not a checkpoint"),
        (TRAIN + " --model t.csv", "must end in .json or .ubj"),
        (TRAIN + " --model no/m.json", "folder does not exist"),
        (TRAIN + " --config t.csv", "is not TOML"),
        (TRAIN + " --repeat t.csv", "is not a run record"),
        (TRAIN + " --task regression", "holds text"),
        (TRAIN + " --device cuda:99", "cannot be used"),
        (TRAIN + " --valid odd.csv", "odd.csv, line 3"),
        (
            TRAIN.replace("t.csv", "gap.csv"),
            "gap.csv, line 3, column 'bought': the target is missing",
        ),
        ("train odd.csv --target size --weight noise --model m.json", "odd.csv, line 3"),
        (
            "train odd.csv --target noise --objective count:poisson --model m.json",
            "odd.csv, line 3",
        ),
        ("train many.csv --target y --model m.json", "1,001 classes, and the limit is 1,000"),
        ("predict m.json t.csv --output t.csv", "reads or writes it already"),
        ("predict m.json many.csv --output old.csv", "has no column 'size'"),
        ("predict m.json t.csv bad.csv --output old.csv", "bad.csv, line 3, column 'size': 'big'"),
        ("predict t.csv t.csv --output old.csv", "Cannot load t.csv"),
        ("predict absent.json t.csv --output old.csv", "absent.json: No such file"),
        ("explain m.json --output old.csv", "no effect without a FILE"),
        ("fit", "invalid choice"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(refused, frame, line, message):
    gb.train({}, gb.DMatrix(frame[FEATURES], frame.price), 1).save_model("m.json")
    start = "size,shop,noise,price,bought\n1,A1,1,1,no\n"
    Path("old.csv").write_text("earlier results")
    Path("bad.csv").write_text(start + "big,A1,1,1,no\n2,A1,1,1,no\n3,A1,1,1,no\n")
    Path("gap.csv").write_text(start + "2,A1,1,1,\n")
    Path("odd.csv").write_text(start + "2.5,A1,-1,1,maybe\n")
    Path("many.csv").write_text("x,y\n" + "".join(f"1,c{i}\n" for i in range(1001)))
    assert message in refused(line)


def test_an_error_is_json_too(capsys):
    assert main(["train", "--json"]) == 2
    assert "FILE is required" in json.loads(capsys.readouterr().out)["error"]


def test_the_demo_names_its_device_and_learns(run, monkeypatch):
    monkeypatch.setattr(demo, "_ROUNDS", 5)
    result = run("demo --device cpu")
    assert result["accuracy"] > 0.85 and "cpu: it was asked for" in result["text"]


def test_help_loads_no_library():
    script = (
        "import sys, gpuboost.cli\n"
        "try: gpuboost.cli.main(['--help'])\n"
        "finally: print({'numpy', 'pyarrow', 'sklearn', 'cupy'} & set(sys.modules))"
    )
    root = Path(gb.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert done.returncode == 0 and done.stdout.endswith("set()\n")
    assert all(command in done.stdout for command in COMMANDS)


def test_every_parameter_is_an_option(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert set(map(flag_of, PARAMETERS)) <= set(capsys.readouterr().out.replace(",", " ").split())
