"""The model of an H100, on hand-written HLO and small jobs. Nothing here needs the CUDA plugin."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxtest as jt
from benchmarks.h100 import costs, recording
from benchmarks.h100.steps import ASSUMED_TRIPS, Step, steps
from jaxtest.engine import devices


def computation(heading, *lines):
    """The last line is the root."""
    return "\n  ".join([f"{heading} () -> () {{", *lines[:-1], f"ROOT {lines[-1]}"]) + "\n}\n\n"


def cost(text, outcomes=None):
    return costs.of_call(steps(text, outcomes or {}))


PARAMETERS = [
    "%table = f64[1000]{0} parameter(0)",
    "%values = f64[10]{0} parameter(1)",
    "%places = s32[10,1]{1,0} parameter(2)",
    "%start = s32[] parameter(3)",
]
OPERATIONS = {  # the bytes read, then those written
    "%r = f64[1000]{0} add(%table, %table)": 8000 + 8000,
    "%r = pred[10]{0} is-finite(%values)": 80 + 10,
    "%r = c128[10]{0} complex(%values, %values)": 80 + 160,
    "%r = f64[5,10]{1,0} broadcast(%values), dimensions={1}": 80 + 400,
    "%r = f64[20]{0} slice(%table), slice={[0:20]}": 160 + 160,
    "%r = f64[20]{0} dynamic-slice(%table, %start), dynamic_slice_sizes={20}": 160 + 4 + 160,
    "%r = f64[10]{0} gather(%table, %places), slice_sizes={1}": 80 + 40 + 80,
    "%r = f64[1000]{0} dynamic-update-slice(%table, %values, %start)": 80 + 4 + 80,
    "%r = f64[1000]{0} scatter(%table, %places, %values), to_apply=%add": 80 + 40 + 80 + 80,
}


def fusion(*lines):
    call = "%f = f64[] fusion(%table, %values, %places, /*index=3*/%start), kind=kLoop, calls=%fused"
    return computation("%fused", *PARAMETERS, *lines) + computation("ENTRY %main", *PARAMETERS, call)


@pytest.mark.parametrize(("line", "expected"), OPERATIONS.items())
def test_an_operation_moves_only_what_it_touches_whether_fused_or_not(line, expected):
    for text in fusion(line), computation("ENTRY %main", *PARAMETERS, line):
        assert (cost(text).launches, cost(text).card_bytes) == (1, expected)


def test_a_fusion_reads_only_what_its_slices_take_through_other_operations():
    lines = [
        "%a = f64[1000]{0} negate(%table)",
        "%b = f64[1000]{0} multiply(%a, %table)",
        "%c = f64[20]{0} slice(%b), slice={[0:20]}",
        "%d = f64[30]{0} slice(%table), slice={[500:530]}",
    ]
    assert cost(fusion(*lines, "%r = (f64[20]{0}, f64[30]{0}) tuple(%c, %d)")).card_bytes == 400 + 400
    assert cost(fusion(*lines, "%r = (f64[20]{0}, f64[1000]{0}) tuple(%c, %a)")).card_bytes == 8000 + 8160


def test_a_small_table_is_read_and_written_once_however_often_it_is_used():
    many = "%many = s32[500,1]{1,0} iota(), iota_dimension=0"
    assert cost(fusion(many, "%r = f64[500]{0} gather(%values, %many)")).card_bytes == 80 + 4000
    ones = "%ones = f64[500]{0} iota(), iota_dimension=0"
    assert cost(fusion(many, ones, "%r = f64[10]{0} scatter(%values, %many, %ones)")).card_bytes == 80 + 80


def test_an_update_that_is_not_the_result_reads_its_whole_operand():
    update = "%u = f64[1000]{0} dynamic-update-slice(%table, %values, %start)"
    assert cost(fusion(update, "%r = f64[1000]{0} negate(%u)")).card_bytes == 8084 + 8000


X = "%x = f32[100]{0} parameter(0)"
PARTS = (
    computation("%test", X, "%go = pred[] reduce(%x), dimensions={0}")  # 401 bytes
    + computation("%one", X, "%y = f32[100]{0} negate(%x)")  # 800 bytes
    + computation("%two", X, "%y = f32[100]{0} negate(%x)", "%z = f32[100]{0} copy(%y)")
)
LOOP = '%w = f32[100]{0} while(%x), condition=%test, body=%two, metadata={op_name="jit(f)/c0/while/body/c1/while"}'


def test_a_loop_of_known_length_never_waits():
    found = cost(PARTS + computation("ENTRY %main", X, LOOP + ', backend_config={"known_trip_count":{"n":"7"}}'))
    assert (found.launches, found.waits, found.card_bytes) == (14, 0, 11_200)


def test_any_other_loop_waits_at_each_test():
    text = PARTS + computation("ENTRY %main", X, LOOP)
    outcomes = {"c0": {0: 1, 1: 99}, "c1": {0: 2, 1: 6}}  # this loop ran twice, for three trips on average
    found = cost(text, outcomes)
    assert (found.launches, found.waits, found.card_bytes) == (4 + 6, 4, 4 * 401 + 6 * 800)
    assert not any(step.guess for step in steps(text, outcomes))
    assert steps(text, {})[0] == Step("wait", "w", ASSUMED_TRIPS + 1, guess=True)


@pytest.mark.parametrize(
    "branches", ["branch_computations={%one, %two}", "true_computation=%two, false_computation=%one"]
)
def test_a_conditional_waits_and_takes_each_branch_as_often_as_was_seen(branches):
    line = f'%c = f32[100]{{0}} conditional(%x), {branches}, metadata={{op_name="jit(f)/c0/cond"}}'
    text = PARTS + computation("ENTRY %main", X, line)
    found = cost(text, {"c0": {0: 3, 1: 1}})
    assert (found.launches, found.waits) == (1.25, 1)
    assert cost(text).launches == 3


def test_sorts_take_several_passes():
    keys = "%keys = u32[8192]{0} parameter(0)"  # 32,768 bytes
    radix = '%s = (u32[8192]{0}, u8[99999]{0}) custom-call(%keys), custom_call_target="xla.gpu.ext.cub_sort_keys"'
    found = cost(computation("ENTRY %main", keys, radix))
    assert (found.launches, found.card_bytes) == (1 + 4, 32_768 + 4 * 65_536)
    found = cost(computation("ENTRY %main", keys, "%s = u32[8192]{0} sort(%keys), dimensions={0}"))
    assert (found.launches, found.card_bytes) == (1 + 2 + 3, 6 * 65_536)  # four tiles, merged in two doublings


def test_a_callback_is_the_hosts_work():
    line = '%y = s32[5,100]{1,0} custom-call(%x), custom_call_target="xla_ffi_python_gpu_callback"'
    found = cost(computation("ENTRY %main", X, line))
    assert (found.launches, found.callbacks, found.host_bytes) == (0, 1, 2400)


def test_unreadable_hlo_is_refused():
    with pytest.raises(ValueError, match="cannot read"):
        cost(computation("ENTRY %main", "x = f32[] parameter(0)"))


def test_a_launch_takes_its_bytes_time_or_four_microseconds_and_the_slower_side_sets_the_pace():
    card = costs.of_call([Step("launch", "small", 1000, 8), Step("launch", "large", 2, 3 * 10**9)])
    assert card.seconds == pytest.approx(0.004 + 0.002)
    assert (card + costs.of_transfer(2 * 10**9)).seconds == pytest.approx(1, rel=1e-3)


class Folding:
    """A method that does `work(unit)` for five units, after a pilot."""

    def __init__(self, work):
        self.work = work

    def run(self, job):
        job.fold("pilot", 1, lambda _: jnp.arange(3).sum(), max, 0, (0, 0.5))
        job.fold("main", 5, self.work, lambda _, part: part, 0, (0.5, 1))


def recorded(work):
    problem = jt.Problem([0.5, 0.5], [0.1, 0.9], 3)
    return recording.record(lambda: jt.evaluate(problem, {"first": lambda x: x[0]}, Folding(work)))


@devices.kernel
def halve(values):
    def step(values):
        return lax.cond(values[0] > 10, lambda: values / 2, lambda: values / 4)

    return lax.while_loop(lambda values: values[0] > 1, step, values)


@pytest.mark.parametrize("download", [np.asarray, jax.device_get, lambda array: array.tolist()])
def test_kernels_eager_operations_and_transfers_are_all_recorded(download):
    def work(unit):
        values = jax.device_put(np.full(100, 64.0))
        for _ in range(3 if unit < 4 else 1):
            values = halve(values)
        return download(jnp.cumsum(values).astype(np.float32))

    (first, most), (last, one) = recorded(work)
    assert (most, one) == (4, 1)
    assert {call.name: times for call, times in first.calls.items()} == {
        "halve": 3,
        "cumsum": 1,
        "convert_element_type": 1,
    }
    assert last.calls.total() == 3
    assert first.transfers == [800, 400]
    conditional, loop = next(iter(first.calls)).outcomes.values()  # 64, 32, 16, 8, 2, 0.5
    assert conditional == {1: 3, 0: 2}
    assert loop == {1: 5, 0: 1}


def test_work_that_stays_on_the_host_is_refused():
    with pytest.raises(recording.ModelError, match="works on the host"):
        recorded(lambda unit: unit)
    with pytest.raises(recording.ModelError, match="works on the host"):
        recorded(lambda _: jnp.sin(np.ones(2**20).sum()))


def test_a_job_without_a_main_fold_is_refused():
    with pytest.raises(recording.ModelError, match="without a main fold"):
        recording.record(lambda: None)
