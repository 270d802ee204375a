"""Every name of the API exists, and what is out of scope says so."""

import functools
import importlib
import inspect
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symrt as mx

COMPARISONS = "equal not_equal greater greater_equal lesser lesser_equal"
OPERATORS = """
    dot Embedding FullyConnected take one_hot cast_storage _sparse_retain sparse.retain _contrib_getnnz contrib.getnnz
    abs sign negative square sqrt relu tanh log1p expm1 clip zeros_like _copy identity BlockGrad stop_gradient exp log
    sigmoid ones_like Cast cast elemwise_add elemwise_sub elemwise_mul elemwise_div _maximum _minimum _power add_n
    ElementWiseSum broadcast_add broadcast_plus broadcast_sub broadcast_minus broadcast_mul broadcast_div broadcast_to
    _plus_scalar _minus_scalar _mul_scalar _div_scalar _rminus_scalar _rdiv_scalar _power_scalar _maximum_scalar
    _minimum_scalar where sum mean norm _square_sum max min argmax Reshape reshape Flatten flatten transpose expand_dims
    slice crop slice_axis Concat concat SliceChannel split Activation softmax log_softmax Dropout BatchNorm Custom
    SoftmaxOutput LinearRegressionOutput LogisticRegressionOutput MakeLoss make_loss _zeros _ones _full _arange
    _random_uniform random_uniform _random_normal random_normal sgd_update sgd_mom_update adam_update ftrl_update
    _sparse_adagrad_update sparse.adagrad_update round rint ceil floor trunc fix cbrt sin tan arcsin arctan sinh arcsinh
    arctanh degrees radians log2 log10 cos cosh arccos arccosh rsqrt rcbrt reciprocal gamma gammaln erf softsign
    hard_sigmoid smooth_l1 logical_not _hypot _mod _hypot_scalar _mod_scalar _rmod_scalar _rpower_scalar broadcast_power
    broadcast_mod broadcast_maximum broadcast_minimum broadcast_hypot broadcast_logical_and broadcast_logical_or
    broadcast_logical_xor broadcast_axis broadcast_axes broadcast_like prod nansum nanprod moments argmin argmax_channel
    sort argsort topk reshape_like squeeze stack _split_v2 slice_like SwapAxis swapaxes reverse flip repeat tile Pad pad
    diag shape_array size_array pick choose_element_0index gather_nd scatter_nd batch_take batch_dot _ravel_multi_index
    ravel_multi_index _unravel_index unravel_index _contrib_SparseEmbedding contrib.SparseEmbedding Convolution Pooling
    LeakyReLU softmin L2Normalization LayerNorm SequenceMask SequenceReverse SequenceLast MAERegressionOutput SVMOutput
    softmax_cross_entropy _eye _linspace _random_gamma random_gamma _sample_normal sample_normal nag_mom_update
    rmsprop_update rmspropalex_update take_along_axis
""" + " ".join(f"_{name} broadcast_{name} _{name}_scalar" for name in COMPARISONS.split())
SPARSE_OPERATORS = """
    ElementWiseSum Embedding FullyConnected LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput abs
    adagrad_update adam_update add_n arccos arccosh arcsin arcsinh arctan arctanh broadcast_add broadcast_div
    broadcast_minus broadcast_mul broadcast_plus broadcast_sub cast_storage cbrt ceil clip concat cos cosh degrees dot
    elemwise_add elemwise_div elemwise_mul elemwise_sub exp expm1 fix floor ftrl_update gamma gammaln log log10 log1p
    log2 make_loss mean negative norm radians relu retain rint round rsqrt sgd_mom_update sgd_update sigmoid sign sin
    sinh slice sqrt square stop_gradient sum tan tanh trunc where zeros_like
"""
MODULES = {
    "": "cpu gpu Context current_context MXNetError AttrScope",
    "base": "MXNetError NotImplementedForSymbol mx_real_t",
    "context": "current_context num_gpus",
    "name": "NameManager Prefix",
    "random": "seed uniform normal",
    "nd": """array empty zeros ones full arange maximum minimum power save load waitall random.uniform random.normal eye
        linspace concatenate moveaxis modulo logical_and logical_or logical_xor split_v2 from_numpy load_frombuffer
        random.gamma contrib.isinf contrib.isnan contrib.isfinite from_dlpack""",
    "nd.NDArray": """shape size ndim dtype stype context ctx T asnumpy asscalar astype tostype copy copyto as_in_context
        reshape wait_to_read sum square""",
    "nd.sparse": """csr_matrix row_sparse_array array zeros empty add subtract multiply divide
        BaseSparseNDArray.check_format CSRNDArray.data CSRNDArray.indices CSRNDArray.indptr CSRNDArray.asscipy
        RowSparseNDArray.data RowSparseNDArray.indices RowSparseNDArray.retain""",
    "sym": """Variable var Group load load_json zeros ones full arange maximum minimum pow power hypot split_v2 eye
        linspace""",
    "sym.Symbol": """name list_arguments list_outputs list_auxiliary_states list_inputs get_internals infer_shape
        infer_shape_partial infer_type attr attr_dict bind simple_bind eval tojson save get_children list_attr
        infer_type_partial infer_storage_type to_networkx""",
    "model": "save_checkpoint load_checkpoint BatchEndParam",
    "io": """DataDesc DataBatch DataIter.next DataIter.reset DataIter.getdata DataIter.getlabel DataIter.getpad
        NDArrayIter LibSVMIter PrefetchingIter CSVIter ResizeIter load_libsvm""",
    "optimizer": "create register get_updater Optimizer SGD Adam AdaGrad Ftrl NAG RMSProp AdaDelta Adamax",
    "lr_scheduler": "LRScheduler FactorScheduler MultiFactorScheduler PolyScheduler CosineScheduler",
    "init": """Initializer.dumps InitDesc Zero One Constant Uniform Normal Xavier Mixed Load Orthogonal MSRAPrelu
        register""",
    "metric": """create register alias check_label_shapes EvalMetric CompositeEvalMetric Accuracy MSE RMSE MAE
        CrossEntropy NegativeLogLikelihood Loss F1 MCC PCC PearsonCorrelation Perplexity TopKAccuracy CustomMetric
        np""",
    "callback": "Speedometer do_checkpoint module_checkpoint log_train_metric",
    "kv": "create KVStore",
    "mod.Module": """bind init_params get_params set_params init_optimizer prepare forward backward forward_backward
        update update_metric get_outputs get_input_grads fit score predict reshape save_checkpoint load
        save_optimizer_states load_optimizer_states symbol data_names label_names output_names data_shapes label_shapes
        output_shapes""",
    "operator": """register CustomOp.forward CustomOp.backward CustomOp.assign CustomOpProp.list_arguments
        CustomOpProp.list_outputs CustomOpProp.infer_shape CustomOpProp.infer_type CustomOpProp.create_operator""",
    "test_utils": """default_context assert_almost_equal almost_equal same rand_ndarray rand_sparse_ndarray
        rand_shape_2d rand_shape_3d rand_shape_nd check_symbolic_forward check_symbolic_backward check_numeric_gradient
        assert_allclose assert_almost_equal_ignore_nan assert_exception check_consistency compare_optimizer
        compare_ndarray_tuple create_sparse_array create_sparse_array_zd assign_each np_reduce random_arrays
        random_sample default_dtype default_rtols default_numeric_eps discard_stderr environment""",
    "viz": "print_summary plot_network",
}
INSTANCES = {
    "Context": (lambda: mx.cpu(), "device_type device_id"),
    "Executor": (
        lambda: mx.sym.var("x").relu().simple_bind(mx.cpu(), x=(1,)),
        """forward backward outputs output_dict arg_arrays arg_dict grad_arrays grad_dict aux_arrays aux_dict
        copy_params_from reshape set_monitor_callback explain""",
    ),
    "DataIter": (lambda: mx.io.NDArrayIter(np.ones((2, 2))), "provide_data provide_label batch_size"),
    "Optimizer": (
        lambda: mx.optimizer.SGD(),
        """create_state update create_state_multi_precision update_multi_precision learning_rate set_learning_rate
        set_lr_mult set_wd_mult _get_lr _get_wd _update_count _index_update_count lr wd rescale_grad clip_gradient
        multi_precision num_update""",
    ),
    "EvalMetric": (
        lambda: mx.metric.create("acc"),
        "update reset get get_name_value sum_metric num_inst reset_local get_global get_config",
    ),
    "KVStore": (lambda: mx.kv.create("local"), "init push pull row_sparse_pull set_optimizer type rank num_workers"),
}


def find(start, path):
    return functools.reduce(getattr, filter(None, path.split(".")), start)


@pytest.mark.parametrize("flavour", ["nd", "sym"])
def test_every_operator_is_a_documented_function(flavour):
    paths = [f"_internal.{name}" if name[0] == "_" else name for name in OPERATORS.split()]
    for path in paths + [f"sparse.{name}" for name in SPARSE_OPERATORS.split()]:
        function = find(mx, f"{flavour}.{path}")
        assert function.__name__ == path.rpartition(".")[2]
        assert "name" in inspect.signature(function).parameters
        assert function.__doc__.split("Parameters")[0].strip()


@pytest.mark.parametrize("module", MODULES)
def test_every_name_of_a_module_exists(module):
    assert all(find(mx, f"{module}.{name}") is not None for name in MODULES[module].split())


@pytest.mark.parametrize("kind", INSTANCES)
def test_every_name_of_an_object_exists(kind):
    make, names = INSTANCES[kind]
    instance = make()
    assert [name for name in names.split() if not hasattr(instance, name)] == []


@pytest.mark.parametrize("pair", ["nd ndarray", "sym symbol", "mod module", "init initializer", "kv kvstore"])
def test_both_spellings_of_a_module(pair):
    short, long = pair.split()
    assert getattr(mx, short) is getattr(mx, long) is importlib.import_module(f"symrt.{long}")


def test_everything_that_is_exported_exists():
    modules = [value for name in mx.__all__ if inspect.ismodule(value := getattr(mx, name))]
    for module in [*modules, mx.nd.sparse, mx.nd.contrib, mx.nd.random, mx.sym.sparse, mx.sym.contrib, mx.sym.random]:
        assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_star_imports():
    names = {}
    exec("from symrt.test_utils import *\nfrom symrt.ndarray.sparse import *", names)
    assert (names["mx"], names["np"], names["os"].__name__, names["dot"]) == (mx, np, "os", mx.nd.sparse.dot)


def test_help_shows_a_real_signature():
    page = " ".join(pydoc.plain(pydoc.render_doc(mx.sym.dot)).split())
    assert "dot(lhs=None, rhs=None, transpose_a=False, transpose_b=False, forward_stype=None, name=None" in page
    assert "row_sparse" in page
    assert list(inspect.signature(mx.nd.ones(2).clip).parameters)[:3] == ["a_min", "a_max", "out"]


@pytest.mark.parametrize(
    "path", ["gluon", "autograd", "np", "rnn", "image", "sym.RNN", "nd.linalg", "sym.contrib.foreach", "nd.ROIPooling"]
)
def test_a_name_that_is_out_of_scope_says_so(path):
    with pytest.raises(mx.MXNetError, match="out of scope") as caught:
        find(mx, path)
    assert isinstance(caught.value, AttributeError)


@pytest.mark.parametrize("line", ["from symrt import gluon", "import symrt.autograd", "from symrt.gluon import nn"])
def test_an_import_that_is_out_of_scope_says_so(line):
    with pytest.raises(ImportError, match="out of scope"):
        exec(line)


@pytest.mark.parametrize(
    ("module", "name", "advice"),
    [
        ("module", "BucketingModule", "shared_module"),
        ("model", "FeedForward", "mx.mod.Module"),
        ("io", "MNISTIter", "NDArrayIter"),
        ("ndarray.random", "randn", "random.normal"),
    ],
)
def test_an_absent_name_says_what_to_use_instead(module, name, advice):
    assert not hasattr(find(mx, module), name)
    with pytest.raises(mx.MXNetError, match=advice):
        find(mx, f"{module}.{name}")
    with pytest.raises(ImportError, match=advice):
        exec(f"from symrt.{module} import {name}")
    with pytest.raises(ImportError, match="cannot import name"):
        exec(f"from symrt.{module} import misspelt")


def test_autograd_on_an_array_says_so():
    with pytest.raises(mx.MXNetError, match="autograd"):
        mx.nd.ones(2).attach_grad()


def test_internal_operators_are_in_no_namespace():
    assert not hasattr(mx.nd._internal, "_map")
    assert not hasattr(mx.sym._internal, "_custom")


def test_importing_loads_no_heavy_library():
    heavy = {"numba", "scipy", "networkx", "cupy", "mpi4py", "pandas", "matplotlib"}
    code = f"import sys, symrt; print(sorted({heavy} & sys.modules.keys()))"
    root = Path(__file__).resolve().parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).strip() == "[]"


def test_the_docs_list_exactly_the_public_names():
    """A name in `__all__` is a promise, so adding one must be a decision."""
    page = (Path(__file__).resolve().parents[2] / "docs" / "api.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| (`.*`) \|$", page.partition("## Classes")[0], re.MULTILINE)
    listed = {mx.sym.sparse: set(), mx.sym.contrib: set()}
    for spellings, names in rows:
        (module,) = {find(mx, path.removeprefix("mx")) for path in re.findall(r"`(.*?)`", spellings)}
        listed[module] = set(re.findall(r"`(.*?)`", names))
    for module, names in listed.items():
        operators = [name for name in module.__all__ if hasattr(getattr(module, name), "__signature__")]
        exported = {name: getattr(module, name) for name in module.__all__ if name not in operators}
        assert {name for name, value in exported.items() if value not in list(listed)} == names, module.__name__


def public_callables():
    """The functions and classes of docs/api.md that a user calls, and those classes' methods."""
    page = (Path(__file__).resolve().parents[2] / "docs" / "api.md").read_text()
    made_by_functions = mx.nd.NDArray, mx.sym.Symbol, mx.executor.Executor
    for path, names in re.findall(r"^\| `(.*?)`.* \| (`.*`) \|$", page.partition("## Classes")[0], re.MULTILINE):
        for name in re.findall(r"`(.*?)`", names):
            value = getattr(find(mx, path.removeprefix("mx")), name)
            if not (inspect.isclass(value) and issubclass(value, made_by_functions)):
                yield f"{path}.{name}", value
            if inspect.isclass(value):
                methods = inspect.getmembers(value, inspect.isroutine)
                yield from ((f"{path}.{name}.{key}", one) for key, one in methods if key[0] != "_")


def test_each_public_callable_documents_its_parameters():
    """In a section or, if it has few, in a sentence. `*args` and `**kwargs` say nothing by their names."""
    gaps, checked = {}, 0
    for path, value in public_callables():
        is_ours = callable(value) and (getattr(value, "__module__", None) or "").startswith("symrt")
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        if not is_ours or is_error or path.endswith(".from_state"):  # which only `models.load` calls
            continue
        words, checked = {"self", "args", *re.findall(r"\w+", inspect.getdoc(value) or "")}, checked + 1
        parameters = inspect.signature(value).parameters.values()
        if missing := [one.name for one in parameters if one.kind != one.VAR_KEYWORD and one.name not in words]:
            gaps[path] = missing
    assert checked > 500 and gaps == {}
