import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import isotrope
from tests.cli.running import facts, refusal, run, write_csv
from tests.support import gaussian, reference_pca


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--scale std --solver qr", {"scale": "std"}),
        ("--scale maxabs --memory 50MB", {"scale": "maxabs"}),
        ("--center-rows --no-center --ddof 0", {"center_rows": True, "center": False, "ddof": 0}),
    ],
)
def test_options_give_the_reference_spectrum(table, flags, options):
    run(f"fit table.csv -o model {flags}")
    expected = reference_pca(table, **options).eigenvalues
    assert_allclose(isotrope.load("model").eigenvalues, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("k", "kept"), [("1", 1), ("1.0", 3), ("100%", 3), ("0.97", 2), ("97%", 2)]
)
def test_k_is_a_count_or_a_share(table, k, kept):
    assert facts(run(f"fit table.csv -o model -k {k}"))["Components"] == str(kept)


def test_eps_is_a_number_or_a_share_of_the_mean_eigenvalue(table):
    tenth = reference_pca(table).eigenvalues.mean() / 10
    for given, eps in [("1e-2", 0.01), ("2", 2), ("10%", tenth), ("auto", 0)]:
        summary = facts(run(f"fit table.csv -o model --whiten zca --eps {given}"))
        assert isotrope.load("model").eps == pytest.approx(eps)
        assert summary["Whitening"].startswith(f"zca, eps = {eps:.4g}")


def test_the_summary_names_columns_and_counts_dropped_rows(table):
    with Path("table.csv").open("a") as file:
        file.write("040,1,,3,late\n")
    summary = facts(run("fit table.csv -o model -k 2 --missing drop"))
    eigenvalues = reference_pca(table).eigenvalues
    assert summary["Rows"] == "40 (1 incomplete row dropped)"
    assert (summary["Columns used"], summary["Columns carried"]) == ("a, b, c", "id, name")
    assert summary["Variance retained"] == f"{eigenvalues[:2].sum() / eigenvalues.sum():.2%}"
    assert summary["Rank"] == "3"


def test_an_unresolved_rank_is_given_as_a_bound(rng):
    np.save("x.npy", gaussian(rng, 400, 300))
    assert facts(run("fit x.npy -o model -k 2 --solver krylov"))["Rank"].startswith("at least ")


def test_long_lists_of_columns_are_shortened(rng):
    write_csv("wide.csv", [f"c{i}" for i in range(50)], rng.random((5, 50)).tolist())
    used = facts(run("fit wide.csv -o model"))["Columns used"]
    assert used == "c0, c1, c2, c3, c4, c5, ... 42 more ..., c48, c49"


def test_column_lists_repeat_and_quote_commas(rng):
    write_csv("t.csv", ["mass, kg", "a", "b", "c"], rng.random((9, 4)).tolist())
    run("""fit t.csv -o model --columns 'c, "mass, kg"' --columns a""")
    assert isotrope.load("model").feature_names == ["c", "mass, kg", "a"]
    run("""fit t.csv -o model --keep '"mass, kg"' --keep a,c""")
    assert isotrope.load("model").feature_names == ["b"]


def test_patches_come_from_images_of_mixed_sizes(photos):
    run("fit photos -o model --patch 4 --count 200 --stride 2 --seed 3 --gray")
    patches = isotrope.patches(list(photos.values()), 4, 200, stride=2, gray=True, seed=3)
    expected = reference_pca(np.asarray(patches)).eigenvalues
    assert_allclose(isotrope.load("model").eigenvalues, expected, 1e-5)


def test_moments_of_parts_merge_into_the_model_of_the_whole(rng):
    X = gaussian(rng, 60, 4)
    Path("parts").mkdir()
    for index, part in enumerate(np.split(X, [10, 35])):
        np.save("part.npy", part)
        run(f"moments part.npy -o parts/{index}.moments")
    assert facts(run("moments 'parts/*.moments' -o all.moments"))["Rows"] == "60"
    for data in ("parts", "all.moments"):
        run(f"fit {data} -o model --scale std")
        assert_allclose(
            isotrope.load("model").eigenvalues, reference_pca(X, scale="std").eigenvalues
        )
    assert "Leave out --keep" in refusal("fit parts -o model --keep a")
    assert "--center-rows" in refusal("moments parts -o other --center-rows")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o model -k 4", "at most 3"),
        ("-o model -k 0", "out of range"),
        ("-o model -k many", "'many'"),
        ("-o model --whiten pca --eps -1", "eps is -1"),
        ("-o model --eps 1", "--whiten"),
        ("-o model --count 5", "--patch"),
        ("-o model --stride 2", "--patch"),
        ("-o model --patch 5", "no image file"),
        ("-o model --gray", "no image file"),
        ("-o model --memory lots", "2GB"),
        ("-o model --columns z", 'no column "z"'),
        ("absent.csv -o model", "absent.csv"),
        ("-o ./table.csv", "is the input"),
        ("-o -", "standard output"),
        ("-o .", "directory"),
        # The data are at fault too, so this shows that the output is checked first.
        ("-o absent/model --columns z", "no folder absent"),
    ],
)
def test_mistakes_are_named(table, arguments, cause):
    assert cause in refusal(f"fit table.csv {arguments}")


def test_info_gives_strict_json_and_a_table(table):
    fitted = facts(run("fit table.csv -o model -k 2 --whiten pca --eps 0.5"))
    fields = json.loads(run("info model --json").stdout, parse_constant=pytest.fail)
    eigenvalues = reference_pca(table).eigenvalues
    expected = {
        "n_samples": 40,
        "n_features": 3,
        "n_components": 2,
        "rank": 3,
        "eps": 0.5,
        "whiten": "pca",
        "feature_names": ["a", "b", "c"],
        "solver": "scatter",
        "eigenvalues": pytest.approx(eigenvalues.tolist()),
        "variance_retained": pytest.approx(eigenvalues[:2].sum() / eigenvalues.sum()),
    }
    assert {key: fields[key] for key in expected} == expected
    described = run("info model")
    assert facts(described).items() <= fitted.items()
    assert f"PC3 (not kept) {eigenvalues[2]:.3g} " in " ".join(described.stdout.split())


def test_info_describes_moments_and_refuses_data(table):
    run("moments table.csv -o part --center-rows")
    fields = json.loads(run("info part --json").stdout)
    assert (fields["kind"], fields["n_samples"], fields["rank"]) == ("moments", 40, None)
    assert facts(run("info part"))["Row means"] == "removed"
    assert "not an isotrope model" in refusal("info table.csv")


def test_control_characters_in_names_stay_off_the_terminal(rng):
    write_csv("t.csv", ["a\x1b[2J", "b\x9b\u202e", "c"], rng.random((9, 3)).tolist())
    fitted = run("fit t.csv -o model", color=True)
    assert facts(fitted)["Columns used"] == r"a\x1b[2J, b\x9b\u202e, c"
    assert r"b\x9b\u202e" in refusal("fit t.csv -o model --columns other")


def test_whiten_and_scale_alone_mean_pca_and_std(rng):
    np.save("x.npy", X := rng.normal(size=(50, 3)) * [1, 10, 100])
    run("fit x.npy --scale --whiten -o model")
    expected = isotrope.fit(X, scale="std", whiten="pca").transform(X)
    assert np.allclose(isotrope.load("model").transform(X), expected)


@pytest.mark.parametrize("option", ["rotate", "signs"])
def test_an_earlier_model_may_be_a_url(rng, option):
    np.save("x.npy", X := rng.normal(size=(50, 4)))
    (earlier := isotrope.fit(X + rng.normal(size=X.shape), 2)).save("old")
    run(f"fit x.npy -k 2 -o new --{option} '{Path('old').resolve().as_uri()}'")
    expected = isotrope.fit(X, 2, **{option: earlier}).transform(X)
    assert np.allclose(isotrope.load("new").transform(X), expected)


def test_a_remedy_is_spelled_for_the_command_line_and_works():
    Path("t.csv").write_text("a,b\n1,2\n3,\n4,4\n0,1\n")
    message = refusal("fit t.csv")
    assert "missing=" not in message
    assert "--missing drop" in message
    run("fit t.csv --missing drop")
    run("fit t.csv --missing zero -o model")
    assert isotrope.load("model").mean.tolist() == [2, 1.75]
