import numpy as np
import pytest

import symrt as mx
from symrt.initializer import InitDesc


def filled(initializer, name="a_weight", shape=(3, 2), stype="default", **attrs):
    array = mx.nd.full(shape, 9).tostype(stype)
    initializer(InitDesc(name, attrs), array)
    assert array.stype == stype
    return array.asnumpy()


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize(
    ("initializer", "deviation", "is_uniform"),
    [
        (mx.init.Uniform(3), 3**0.5, True),
        (mx.init.Normal(2), 2, False),
        (mx.init.Xavier(), (2 / (4000 + 300)) ** 0.5, True),
        (mx.init.Xavier("gaussian", "out", 2), (2 / 4000) ** 0.5, False),
        (mx.init.MSRAPrelu("in", 1), (1 / 300) ** 0.5, False),
    ],
)
def test_distributions(initializer, deviation, is_uniform, stype):
    mx.random.seed(1)
    drawn = filled(initializer, shape=(1000, 75, 4), stype=stype) / deviation  # more than one block
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, 1), abs=0.01)
    assert (np.abs(drawn).max() < 1.7321) == is_uniform
    assert len(np.unique(drawn.reshape(-1, 2), axis=0)) == drawn.size // 2
    mx.random.seed(1)
    np.testing.assert_array_equal(filled(mx.init.create(initializer.dumps()), shape=drawn.shape) / deviation, drawn)


@pytest.mark.parametrize("shape", [(3, 8), (8, 3), (4, 2, 2)])
def test_orthogonal(shape):
    matrix = filled(mx.init.Orthogonal(2), shape=shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, 1e-5)


@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
def test_the_name_or_the_variable_decides(stype):
    for name, value in {"weight": 5, "a_bias": 0, "a_beta": 0, "a_gamma": 1, "a_moving_var": 1}.items():
        assert (filled(mx.init.Constant(5), name, stype=stype) == value).all()
    own = mx.init.Constant(np.array([1.0, 2])).dumps()
    assert filled(mx.init.Zero(), "v", stype=stype, __init__=own).tolist() == [[1, 2]] * 3
    assert (filled(mx.init.Zero(), "a_bias", stype=stype, __init__="ones") == 1).all()


def test_mixed_and_load(tmp_path):
    mx.nd.save(tmp_path / "p", {"arg:a_weight": mx.nd.full((3, 2), 4)})
    initializer = mx.init.Load(tmp_path / "p", mx.init.Mixed(["b", "[bc]"], [mx.init.One(), mx.init.Constant(2)]))
    assert [filled(initializer, f"{name}_weight")[0, 0] for name in "abc"] == [4, 1, 2]
    with pytest.raises(ValueError, match="no pattern matches the parameter d_weight"):
        filled(initializer, "d_weight")
    with pytest.raises(ValueError, match=r"\(2,\), but the loaded value has \(3, 2\)"):
        filled(initializer, shape=(2,))


def test_a_registered_initializer_serves_a_variable():
    @mx.init.register
    class Counting(mx.init.Initializer):
        def __init__(self, first):
            super().__init__(first=first)
            self.first = first

        def _init_weight(self, name, arr):
            arr[:] = self.first + np.arange(arr.size)

    module = mx.mod.Module(
        mx.sym.Variable("data") + mx.sym.Variable("v", shape=(3,), init=Counting(5)), label_names=None
    )
    module.bind([("data", (3,))])
    module.init_params()
    assert module.get_params()[0]["v"].asnumpy().tolist() == [5, 6, 7]


def test_what_cannot_be_filled_is_named():
    with pytest.raises(ValueError, match="pattern for v"):
        filled(mx.init.Uniform(), "v")
    with pytest.raises(ValueError, match="two or more dimensions"):
        filled(mx.init.Xavier(), shape=(3,))


ONE = mx.init.One()
WEIGHT = {"arg:fc_weight": np.full((3, 2), 4, "float32")}
MISSPELT = {"arg:fc_wieght": WEIGHT["arg:fc_weight"]}


def initialized(initializer):
    module = mx.mod.Module(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc"), label_names=None)
    module.bind([("data", (1, 2))])
    module.init_params(initializer)
    return module.get_params()[0]["fc_weight"].asnumpy()[0, 0]


@pytest.mark.parametrize(
    ("initializer", "message"),
    [
        (mx.init.Mixed(["fc_wieght", ".*"], [ONE, ONE]), "'fc_wieght' matches the start of no parameter.*'fc_weight'"),
        (mx.init.Mixed(["weight", ".*"], [ONE, ONE]), "'weight' matches the start of no parameter"),
        (mx.init.Mixed([".*", "fc_w"], [ONE, ONE]), "'fc_w' matches only parameters that an earlier pattern"),
        (mx.init.Mixed([".*"], [mx.init.Load(MISSPELT, ONE)]), "'fc_wieght', which the model lacks.*allow_extra"),
        (mx.init.Load(WEIGHT, mx.init.Mixed(["fc_bais", ".*"], [ONE, ONE])), "'fc_bais' matches"),
    ],
)
def test_a_name_or_a_pattern_that_fits_no_parameter_is_refused(initializer, message):
    with pytest.raises(ValueError, match=message):
        initialized(initializer)


def test_spare_names_and_patterns_are_accepted_where_they_cannot_be_slips():
    assert initialized(mx.init.Mixed(["fc_", ".*"], [mx.init.Constant(2), ONE])) == 2
    assert initialized(mx.init.Load(WEIGHT | {"fc_bias": np.zeros(3), "head_bias": np.zeros(3)}, ONE)) == 4
    assert initialized(mx.init.Load(WEIGHT, mx.init.Mixed([".*weight", ".*"], [ONE, ONE]))) == 4
    assert initialized(mx.init.Load(MISSPELT, ONE, allow_extra=True)) == 1


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        (".*bias", "fc_bias", 2),
        ("fc_b", "fc_bias", 2),
        ("fc_(weight|bias)", "fc_bias", 2),
        ("bn_gamma", "bn_gamma", 2),
        (".*beta", "bn_beta", 2),
        ("fc_", "fc_bias", 0),
        (".*", "bn_gamma", 1),
    ],
)
def test_a_pattern_that_singles_out_a_bias_has_it_filled(pattern, name, expected):
    array = mx.nd.full(3, 9)
    mx.init.Mixed([pattern], [mx.init.Constant(2)])(name, array)
    assert array.asnumpy().tolist() == [expected] * 3


def test_what_is_no_initializer_or_no_pattern_is_named():
    assert initialized(mx.init.Mixed([".*"], ["ones"])) == 1
    for given, message in ({"fc_weight": ONE}, "use mx.init.Mixed"), (mx.init.Xavier, r"give Xavier\(\)"):
        with pytest.raises(TypeError, match=message):
            initialized(given)
    with pytest.raises(ValueError, match="weight' is not a regular expression"):
        mx.init.Mixed(["*weight"], [ONE])


@pytest.mark.parametrize("kind", [mx.init.Uniform, mx.init.Normal, mx.init.Orthogonal])
def test_a_scale_must_be_finite(kind):
    with pytest.raises(ValueError, match="must be finite"):
        kind(float("nan"))
