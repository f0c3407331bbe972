"""`diagnose`: the passes and the solves, in order.

The first pass keeps the sums of each fold and a sample. Those give every held-out figure but
accuracy, which takes the second. With test data, the folds only confirm the noise edge, and the
second pass reads the test rows.
"""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

from eigenstream.data.data import Data
from eigenstream.diagnostics import cautions, inputs
from eigenstream.diagnostics.choice import SHARES, choose, for_recall, for_share, noise_edge
from eigenstream.diagnostics.classification import classification
from eigenstream.diagnostics.diagnosis import Diagnosis
from eigenstream.diagnostics.exhibits import Exhibits
from eigenstream.diagnostics.folds import (
    FOLDS,
    Folding,
    FoldsReduction,
    folding_for,
    short_rows,
)
from eigenstream.diagnostics.quadratic import try_qda
from eigenstream.diagnostics.retrieval import recall_in_sample, search_for
from eigenstream.diagnostics.trials import (
    Trial,
    TrialFit,
    TrialParams,
    held_out_of,
    sample_reduction,
    solve_bytes,
    solving,
)
from eigenstream.engine.plan import SolveCost
from eigenstream.engine.resume import resumable
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError, in_bytes
from eigenstream.fitting.missing import require_rule
from eigenstream.inputs.preparing import preprocessor_for
from eigenstream.moments.sample import Sample
from eigenstream.moments.several import SeveralReductions
from eigenstream.moments.sums import Sums
from eigenstream.prepare.steps import Prepare

_TOO_WIDE = "Or diagnose fewer columns, with Prepare(select=...)."


@resumable
def diagnose(
    X: Any,
    y: Any = None,
    *,
    test: Any = None,
    groups: Any = None,
    standardize: bool = False,
    prepare: Prepare | None = None,
    missing: str = "error",
    metric: str = "euclidean",
    recall: float | None = None,
    center: bool = True,
    priors: str | None = None,
) -> Diagnosis:
    """Return advice on whether to reduce X, to how many components, and what that loses.

    It reads the rows once, or twice with labels, within the memory budget. `recall` takes one
    more pass, and trying QDA two.

    Parameters
    ----------
    X : array, frame, path or source
        Anything that `fit` takes, except an iterator that can be read only once.
    y : array, path or name, optional
        The labels, or their path, or the name that they are stored under beside X.
    test : data or (data, labels), optional
        Held-out rows to use instead of folds. With labels, the pair `(X_test, y_test)`, or rows
        that store their labels under the name `y`.
    groups : array, path or name, optional
        A key for each row, as for `by` in `accumulate`. The rows of a group, such as one patient's,
        are held out together. By default pixels and times are held out in runs of rows.
    standardize, prepare, missing, center
        As for `PCA`.
    metric : "euclidean", "cosine" or "inner_product"
        What makes rows neighbours.
    recall : float, optional
        Recommend the smallest k in which a search of all the rows finds this share of a row's
        true 10 nearest.
    priors : "balanced", optional
        Give the classes equal priors, and judge classifiers by balanced accuracy.

    Returns
    -------
    Diagnosis
        It prints as its verdict, shows as a report in a notebook, and has `to_dict()` and
        `to_html(path)`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 3)) @ rng.normal(size=(3, 30)) + rng.normal(size=(1000, 30))
    >>> es.diagnose(X).recommended_components
    3
    """
    params = inputs.checked_params(standardize, center, priors, metric, recall)
    data = inputs.training_data(X, y, prepare, groups)
    require_rule(missing, name="diagnose")
    preprocessor = preprocessor_for(data.rows, prepare, missing, standardize)
    test_data = None if test is None else inputs.held_out_data(test, y, data, preprocessor)
    # The other settings change only the later passes, whose checkpoints are named by content.
    scan = Scan(data, preprocessor, settings={"standardize": standardize})
    folding = folding_for(scan)
    sums, folds, sample = _first_pass(scan, folding)
    preprocessor, rows = scan.preprocessor, data.rows

    def training_scan() -> Scan:
        if isinstance(data, Data):
            return scan
        # Batches must be opened again.
        return Scan(inputs.training_data(X, y, prepare, groups), preprocessor, frozen=True)

    with solving():
        whole = TrialFit.of(sums, replace(params, rounding=preprocessor.rounding))
    spectrum = whole.spectrum
    if not spectrum.rank:
        raise InputError(f"{rows.name}: every column is constant, so there is no variance.")
    rules = {f"variance_{share}": for_share(spectrum, share) for share in SHARES}
    trial, edge, recalls = None, noise_edge(spectrum), None
    # Unless the folds lower the noise edge, this is the k, and one round of solves does it all.
    tried = choose(spectrum, edge).components
    if test is None and recall is None:
        trial = Trial.on_folds(whole, folds, [tried, *rules.values()], folding)
    on_folds = trial.held_out if trial else held_out_of(folds, whole.params, spectrum.rank)
    choice = choose(spectrum, edge := on_folds.confirmed(edge))
    if recall is not None:
        search = search_for(sample, spectrum, metric)
        recalls = search.recall(training_scan().reduce(search))
        choice = for_recall(spectrum, recalls, recall, metric)
    k = choice.components
    with solving():
        found = list(cautions.about_columns(sums, spectrum, preprocessor.names()))
        standardized = None
        if recall is None and any(caution.kind == "dominant_column" for caution in found):
            standardized = _standardized_k(sums, folds, whole.params)
        neighbours = recalls[k] if recalls else recall_in_sample(sample, spectrum, metric, k)
        if recalls:
            found += cautions.about_search(metric, recalls[spectrum.rank], recall)
        elif metric != "euclidean":
            most = recall_in_sample(sample, spectrum, metric, spectrum.rank)
            found += cautions.about_search(metric, most, None)
        exhibits = Exhibits.of(rows, preprocessor, whole, sample)

    if test_data is None:
        if trial is None or (k != tried and trial.reduction is not None):
            del trial
            trial = Trial.on_folds(whole, folds, [k, *rules.values()], folding)
        del folds, sample
        if trial.reduction is not None:
            trial = trial.scored(training_scan())
    else:
        del folds
        test_scan = Scan(test_data, preprocessor, frozen=True)
        trial = Trial.on_test(whole, test_scan, [k, *rules.values()])
    held, counts, by_class = trial.held_out, trial.held_counts, None
    held_kept = 1 - held.errors[1:] / (held.errors[0] or 1.0)
    if test is not None:
        found += cautions.about_test_rows(k, spectrum.variance_kept()[k - 1], held_kept[k - 1])
    if (reduction := trial.reduction) is not None and counts is not None:
        qda = None
        if any(cautions.unequal_spreads(reduction.classes, counts)):
            # Test rows from an iterator are used up.
            if test is None:
                qda = try_qda(training_scan, None, sums, params.balanced, folding)
            elif isinstance(test_data, Data):
                qda = try_qda(training_scan, lambda: test_scan, sums, params.balanced, Folding(1))
        by_class = classification(sums, preprocessor, reduction, counts, params.balanced, qda)
        found += cautions.about_classes(by_class, counts, preprocessor.names())

    n, d = sums.rows, sums.width
    rules["noise_edge"] = edge
    rules["held_out_likelihood"] = held.most_likely(d)
    return Diagnosis(
        worth_reducing=choice.worthwhile,
        reason=choice.reason,
        recommended_components=k,
        trade_off=choice.trade_off,
        rules=rules,
        effective_rank=spectrum.effective_rank(),
        storage_saved=max(1 - (n * k + k * d + d) / (n * d), 0.0),
        neighbours_kept=neighbours,
        metric=metric,
        recall_at_10=recalls,
        standardized_components=standardized,
        n_samples_seen=n,
        n_features_in=preprocessor.width_in,
        n_test_samples=None if test is None else held.rows,
        explained_variance=spectrum.variances,
        variance_kept=spectrum.variance_kept(),
        information_ratio=spectrum.information_ratio(),
        held_out_variance_kept=held_kept,
        reconstruction_error=held.errors[1:] / held.rows,
        log_likelihood=held.likelihoods[1:] / held.rows,
        cautions=found,
        classification=by_class,
        _exhibits=exhibits,
        held_out=folding.unit if test is None else "test",
    )


def _standardized_k(sums: Sums, folds: tuple[Sums, ...], params: TrialParams) -> int:
    """Return the k that would be recommended with `standardize`."""
    params = replace(params, standardize=True)
    spectrum = params.spectrum(sums)
    held = held_out_of(folds, params, spectrum.rank)
    return choose(spectrum, held.confirmed(noise_edge(spectrum))).components


def _first_pass(scan: Scan, folding: Folding) -> tuple[Sums, tuple[Sums, ...], Sample]:
    """Return the sums of all the rows and of each fold, and a sample, if they can serve."""
    name, d, short = scan.data.rows.name, scan.preprocessor.width, short_rows(scan)
    of_folds = FoldsReduction(scan.data.labels is not None, folding, short=short)
    reduction = SeveralReductions((of_folds, sample_reduction(d, short)))
    by_fold, sample = scan.reduce(reduction, SolveCost(solve_bytes(d, short), _TOO_WIDE)).parts
    folds: tuple[Sums, ...] = by_fold.parts
    sums = reduce(add, folds)
    if sums.rows < FOLDS or any(sums.rows - fold.rows < 2 for fold in folds):
        raise InputError(f"{name} has {sums.rows} usable rows, too few to judge by. Give more.")
    if sums.classes is not None:
        k = len(sums.classes)
        if k in (1, sums.rows):
            raise InputError(
                f"The labels put the {sums.rows:,} rows of {name} in {k:,} class(es), which leaves "
                "nothing to predict. Give labels that are classes, or none."
            )
        if not scan.planned(reduction).fits(needed := solve_bytes(sums.width, short, k)):
            raise InputError(
                f"The labels have {k:,} classes, and to compare them takes {in_bytes(needed)}. "
                "Check that the labels are classes, or raise the budget with memory=."
            )
    return sums, folds, sample
