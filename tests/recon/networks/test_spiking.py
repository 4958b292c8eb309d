import copy

import pytest
import torch
from spikingjelly.activation_based import functional

from recon.energy import OperationCount, active_operation_count
from recon.estimation.measurement import NormalizedMeasurement
from recon.inference import spikes
from recon.inference.frozen import FrozenConv, freeze_network
from recon.inference.frozen_spiking import FrozenCascadeConv, FrozenSswc
from recon.inference.onednn import has_int8_conv
from recon.networks.neurons import Cascade, Lif
from recon.networks.snn import CascadeConv
from recon.networks.sswc import Sswc
from recon.physics.forward import measure
from recon.weights import build_network, load_weights
from tests.support.cubes import make_blob_cube, make_half_open_masks

CPU = torch.device("cpu")
for_each_weight_format = pytest.mark.parametrize("int8", {False, has_int8_conv(CPU)})


@pytest.fixture(autouse=True)
def inference_context():
    torch.manual_seed(0)
    active_operation_count.set(OperationCount())
    with torch.no_grad():
        yield


def build_problem(network, rows=16, columns=48, dtype=torch.float32):
    masks = make_half_open_masks(1, rows, columns)
    measurement = NormalizedMeasurement.from_arrays(
        measure(make_blob_cube(rows, columns, 28), masks, 2), masks, 2
    )
    return network.problem_type.from_measurement(measurement, CPU, dtype)


def randomize_parameters(layer):
    for parameter in layer.parameters():
        parameter.normal_(std=0.5)
    return layer


def assert_relatively_close(actual, expected, int8=False):
    tolerance = 0.03 if int8 else 1e-5
    torch.testing.assert_close(actual, expected, atol=tolerance * expected.abs().max(), rtol=0)


@for_each_weight_format
@pytest.mark.parametrize(
    ("size", "groups", "is_shuffled"), [(3, 1, 0), (3, 2, 0), (5, 1, 0), (5, 1, 1), (5, 2, 1)]
)
def test_folded_sswc_equals_unfolded_including_borders(size, groups, is_shuffled, int8):
    layer = randomize_parameters(Sswc(Lif(3), 6, 4, size, groups=groups, is_shuffled=is_shuffled))
    currents = torch.randn(3, 8, 10, 24 if is_shuffled else 6)
    fired = layer.neurons(currents)
    unfolded = layer.convolve_unfolded(fired)
    assert_relatively_close(layer.train()(currents), unfolded)
    assert_relatively_close(FrozenSswc(layer, torch.float32, int8)(currents), unfolded, int8)
    synapses = fired.sum().item() * 4 * size**2 / groups
    assert active_operation_count.get() == OperationCount(
        currents.numel(), currents.numel() + synapses
    )


def test_lif_matches_stepwise_spikingjelly():
    neurons, currents = Lif(4), torch.randn(4, 5, 6, 7)
    stepped = torch.stack([neurons.node(current) for current in currents])
    functional.reset_net(neurons)
    assert 0.1 < stepped.mean() < 0.5
    assert torch.equal(neurons(currents), stepped)
    assert torch.equal(spikes.fire_lif(neurons, currents).float(), stepped)
    graded = Lif(4, is_graded=True)(currents)
    assert torch.equal((graded >= neurons.node.v_threshold).float(), stepped)
    assert_relatively_close(graded[0], stepped[0] * currents[0] / 2)


@pytest.mark.parametrize(("minimum", "maximum"), [(0, 7), (-4, 3), (-8, 7), (0, 63), (-63, 63)])
def test_cascade_encodes_the_nearest_integer_and_zero_has_no_spikes(minimum, maximum):
    neurons, currents = Cascade(minimum, maximum), torch.linspace(-70.03, 70, 500)[:, None]
    decoded = neurons(currents) @ torch.tensor(neurons.bit_weights).float()
    assert torch.equal(decoded, currents[:, 0].round().clamp(minimum, maximum))
    assert not neurons(torch.zeros(1, 1)).any()


@for_each_weight_format
@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize(("size", "stride"), [(1, 1), (2, 2), (3, 1)])
def test_cascade_convolution_agrees_in_training_eval_and_frozen_form(size, stride, is_signed, int8):
    layer = randomize_parameters(CascadeConv(6, 4, size, stride, is_signed=is_signed))
    currents = 3 * torch.randn(2, 8, 10, 6)
    expected = layer.eval()(currents)
    assert_relatively_close(layer.train()(currents), expected)
    frozen = FrozenCascadeConv(layer, torch.float32, int8)(currents)
    assert_relatively_close(frozen, expected, int8)
    fired = layer.neurons(currents * (-layer.log_unit).exp())
    assert active_operation_count.get().adds == 2 * fired.numel() + fired.sum() * layer.fan_out


@pytest.mark.parametrize("length", [0, 5, 1024, 70_001])
def test_spikes_are_counted_exactly(length):
    for fired in (torch.rand(length) < 0.3, torch.ones(length)):
        assert spikes.count_spikes(fired.to(torch.int8)) == fired.sum()


def test_inner_snn_convolutions_receive_only_spikes(monkeypatch):
    definition = load_weights("snn").network
    spiking_layer_count = sum(isinstance(layer, CascadeConv) for layer in definition.modules())
    network = freeze_network(definition, torch.float32, has_int8_conv(CPU))
    real_layer_names = [
        name for name, layer in network.named_modules() if isinstance(layer, FrozenConv)
    ]
    assert [name.rsplit(".")[-1] for name in real_layer_names] == [
        "input_conv",
        "correction",
    ] * len(network.priors)
    assert not any(isinstance(layer, torch.nn.Conv2d) for layer in network.modules())

    observed_values, fire = [], Cascade.forward

    def record_spikes(neurons, currents):
        fired = fire(neurons, currents)
        observed_values.append(fired.unique().tolist())
        return fired

    monkeypatch.setattr(Cascade, "forward", record_spikes)
    load_weights("snn").network.eval()(build_problem(network))
    assert observed_values == [[0, 1]] * spiking_layer_count


@pytest.mark.parametrize("backend", ["ann", "snn", "sswr", "rnd"])
@pytest.mark.parametrize("shape", [(16, 48), (21, 83), (3, 200)])
def test_frozen_network_matches_its_definition(backend, shape):
    # In float32, a potential within rounding of its threshold would fire in one and not the other.
    dtype = torch.float64 if backend in ("snn", "sswr") else torch.float32
    network = load_weights(backend).network.eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.to(dtype)
    expected = network(build_problem(network, *shape, dtype))
    frozen = freeze_network(copy.deepcopy(network), dtype)(build_problem(network, *shape, dtype))
    assert (frozen - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize(
    ("backend", "architecture", "published", "tolerance"),
    [
        ("sswr", {"time_steps": 4, "starred": 0, "twin": 0}, 1.42e6, 0.01),
        ("sswr", {"time_steps": 3, "starred": 1, "twin": 0}, 2.74e6, 0.01),
        ("rnd", {"phases": 2, "start_rounds": 16}, 1.92e6, 0.1),
    ],
)
def test_the_published_networks_have_the_published_sizes(
    backend, architecture, published, tolerance
):
    network = build_network(backend, architecture)
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(
        published, tolerance
    )
    problem = build_problem(network, 8, 16)
    assert problem.to_cube(freeze_network(network, torch.float32)(problem)).isfinite().all()


def test_sswr_twin_has_the_published_energy():
    twin = build_network("sswr", {"time_steps": 1, "starred": 0, "twin": 1})
    problem = build_problem(twin, 16, 256)
    freeze_network(twin, torch.float32)(problem)
    active_operation_count.get().multiply_adds += problem.multiply_adds
    assert 256 / 16 * active_operation_count.get().energy_mj == pytest.approx(118.3, rel=0.01)
