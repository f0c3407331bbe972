"""Adding rows to sums: in a pass over stored data, or as a small batch that waits in a queue."""

from eigenstream.blocks import Block
from eigenstream.data.data import Data
from eigenstream.devices.rows import DeviceRows
from eigenstream.engine.options import current
from eigenstream.engine.passes import Pass
from eigenstream.engine.placement import PlacedReader, Placement, prepared_on_device
from eigenstream.engine.plan import SolveCost
from eigenstream.engine.reader import BlockReader, RowCounts
from eigenstream.engine.resume import active_checkpoint
from eigenstream.engine.runners import Threads, solving_threads
from eigenstream.engine.scan import Scan, warn_of_left_out
from eigenstream.errors import warn
from eigenstream.fitting.missing import reduction_for
from eigenstream.inputs.stream import Stream
from eigenstream.methods.base import Method
from eigenstream.moments.accumulator import SumsReduction, require_room_for
from eigenstream.moments.decay import D, DecayingReduction, followed_by
from eigenstream.moments.device_sums import device_block_rows
from eigenstream.moments.factored import SumsPlanner
from eigenstream.moments.queue import RunningSums, copy_of, queue_rows
from eigenstream.moments.reduction import Reduction
from eigenstream.moments.sums import Sums
from eigenstream.prepare.preprocessor import Preprocessor

# To solve an LDA takes this many times the memory of its class means.
_SOLVE_COPIES = 5


def planner_for(
    scan: Scan, plain: SumsReduction, method: Method, onto: Sums | None = None
) -> SumsPlanner:
    """Return what chooses the form of the sums of a scan's rows, having counted them if need be."""
    planner = SumsPlanner(
        reduction_for(plain, scan.preprocessor),
        scan.preprocessor.width,
        method,
        lambda reduction, solve_bytes: scan.planned(reduction).fits(solve_bytes),
        onto,
        scan.data.rows.info.sparse,
        active_checkpoint() is not None,
    )
    if scan.n_rows is None and planner.gains_by_counting():
        scan.count_rows()
    return planner


def reduce_decaying(
    scan: Scan, reduction: Reduction[D], solve_cost: SolveCost, half_life: float | None
) -> D:
    """Return a reduction's summary of a scan's rows, weighed as of the last."""
    if half_life is None:
        return scan.reduce(reduction, solve_cost)
    return scan.reduce(DecayingReduction(reduction, half_life), solve_cost).summary


def reduce_sums(scan: Scan, plain: SumsReduction, method: Method, onto: Sums | None = None) -> Sums:
    """Return the sums of a scan's rows, if they and the method's solve fit the budget."""
    planner = planner_for(scan, plain, method, onto)
    reduction, solve_bytes = planner.choose(scan.n_rows)
    sums = reduce_decaying(
        scan, reduction, SolveCost(solve_bytes, method.too_wide), method.half_life
    )
    if method.labelled and not method.per_class:
        require_room_for(sums, Threads().budget // _SOLVE_COPIES)
    if sums.count > sums.rows and reduction is not planner.plain:
        # Heavy weights allow more components than rows, and are known only now.
        reduction, solve_bytes = planner.choose(sums.rows, sums.count)
        scan.planned(reduction).plan(SolveCost(solve_bytes, method.too_wide))
    return sums


def with_rows(
    sums: RunningSums,
    data: Data | Stream,
    preprocessor: Preprocessor,
    method: Method,
    precision: str,
) -> RunningSums:
    """Return the sums with those of more rows."""
    sums, budget = sums.current(), Threads().budget
    plain = reduction_for(sums.reduction(precision), preprocessor)
    adder = _BatchAdder(preprocessor, method, plain, budget)
    if isinstance(data, Data) and (placed := adder.device_reader(sums, data)):
        sums = adder.add(sums, data, placed)
    elif isinstance(data, Data) and data.rows.info.in_memory and data.rows.n_rows < adder.room:
        sums = adder.add(sums, data, None)
    else:
        with solving_threads():
            so_far = sums.sums
        more = reduce_sums(Scan(data, preprocessor, frozen=True), adder.plain, method, so_far)
        sums = RunningSums(followed_by(so_far, more, method.half_life))
    require_room_for(sums.added, budget // (4 if method.per_class else _SOLVE_COPIES))
    return sums


class _BatchAdder:
    """Adds rows that are in memory, or on a device, with no pass and no plan of their own."""

    def __init__(
        self, preprocessor: Preprocessor, method: Method, plain: SumsReduction, budget: int
    ) -> None:
        self.preprocessor, self.method, self.plain = preprocessor, method, plain
        self.reader, self.budget = BlockReader(preprocessor), budget
        self.room = queue_rows(preprocessor.width, budget)

    def device_reader(self, sums: RunningSums, data: Data) -> PlacedReader | None:
        """Return the reader of a batch that is to be added on a device."""
        info = data.rows.info
        device = None if current().device == "cpu" else Placement.chosen().device()
        sent = device is not None and info.in_memory and not info.sparse
        on_host = self.method.half_life or self.preprocessor.keeps_gaps
        if on_host or not (sent or prepared_on_device(data.rows, self.preprocessor)):
            return None
        # The sums come back from a device as a d×d matrix.
        fits = sums.is_bounded or self._planner(sums, data).matrix_fits()
        return PlacedReader(self.reader, device) if fits else None

    def add(self, sums: RunningSums, data: Data, placed: PlacedReader | None) -> RunningSums:
        for warning in data.rows.warnings():
            warn(warning)
        reduction = self.plain if placed or sums.is_bounded else self._reduction(sums, data)
        step = device_block_rows(self.preprocessor.width_in) if placed else self.room
        counts = RowCounts()
        for block, read in (placed or self.reader).blocks(data, 0, data.rows.n_rows, step):
            counts += read
            sums = self._with_block(sums, block, reduction) if len(block) else sums
        warn_of_left_out(data.rows.name, counts)
        return sums

    def _with_block(
        self, sums: RunningSums, block: Block, reduction: Reduction[Sums]
    ) -> RunningSums:
        if isinstance(block.rows, DeviceRows):
            return sums.with_device_block(block, self.plain.precision, self.budget // 4)
        sums = sums.with_block(copy_of(block), reduction, self.method.half_life)
        if not sums.is_due(self.room):
            return sums
        with solving_threads():
            return sums.flushed()

    def _reduction(self, sums: RunningSums, data: Data) -> Reduction[Sums]:
        """Return what will add the batch and the rows that wait, or refuse if nothing has room."""
        rows = data.rows.n_rows
        planner = self._planner(sums, data)
        reduction, solve_bytes = planner.choose(sums.waiting_rows + rows, sums.count + rows)
        self._pass(data, reduction).plan(SolveCost(solve_bytes, self.method.too_wide))
        return reduction

    def _planner(self, sums: RunningSums, data: Data) -> SumsPlanner:
        def fits(reduction: Reduction[Sums], solve_bytes: int) -> bool:
            return self._pass(data, reduction).fits(solve_bytes)

        return SumsPlanner(self.plain, sums.width, self.method, fits, sums.added)

    def _pass(self, data: Data, reduction: Reduction[Sums]) -> Pass[Sums]:
        return Pass(data, reduction, self.reader, Threads())
