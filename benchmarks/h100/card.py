"""Compiles for an H100 that is not there. XLA needs only its CUDA plugin and a description of the card."""

import functools
from typing import Any

import jax
import numpy as np
from jax._src.callback import pure_callback_p
from jax.experimental import topologies
from jax.extend.core import jaxpr_as_fun
from jax.interpreters import mlir

from benchmarks.h100.recording import Call

# The SXM model with 80 GB, as XLA's GpuTargetConfigProto. Sizes are in bytes.
DESCRIPTION = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98

  device_memory_size: 84942979072
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536

  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}
"""


def _callback(context: mlir.LoweringRuleContext, *operands: Any, **_params: Any) -> Any:
    """What a callback to the host compiles to. JAX's own rule needs a real card, to hand it the Python function."""
    return jax.ffi.ffi_lowering("xla_ffi_python_gpu_callback")(context, *operands, index=np.uint64(0))


@functools.cache
def _on_the_card() -> jax.NamedSharding:
    mlir.register_lowering(pure_callback_p, _callback, platform="cuda")
    topology = topologies.get_topology_desc(platform="cuda", target_config=DESCRIPTION, topology="1x1x1")
    return jax.NamedSharding(jax.sharding.Mesh(topology.devices, "card"), jax.P())


def optimised_hlo(call: Call) -> str:
    """What XLA would run on the card."""
    options = {name: value for name, value in call.options.items() if not name.startswith("xla_cpu")}
    function = jax.jit(jaxpr_as_fun(call.jaxpr), donate_argnums=call.donated, compiler_options=options)
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=_on_the_card()) for each in call.jaxpr.in_avals]
    with jax.enable_x64(True):
        return str(function.lower(*shapes).compile().as_text())
