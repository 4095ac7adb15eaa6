"""`fastseg.torch.geometric` against PyG's own layers."""

import copy
import gc
import inspect
import pickle

import pytest
import torch
import torch_geometric
from torch._dynamo.testing import CompileCounter
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csr_tensor

import fastseg
from fastseg.torch import _graphs, geometric

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore:Sparse ")]

NODES, WIDTH = 12, 5
KINDS = ["GCNConv", "SAGEConv", "GATConv"]
AGGREGATIONS = ["sum", "add", "mean", "min", "max", "mul", "var", "std", "median"]
BACKWARDS = {"flow": "target_to_source"}
OPTIONS = {
    "GCNConv": [
        *({}, {"improved": True}, {"add_self_loops": False}, {"normalize": False}),
        *({"bias": False, "cached": True}, BACKWARDS),
    ],
    "SAGEConv": [
        *({"aggr": name} for name in AGGREGATIONS),
        *({"normalize": True, "project": True}, {"root_weight": False, "bias": False}, BACKWARDS),
    ],
    "GATConv": [
        *({}, {"heads": 3, "dropout": 0.4}, {"heads": 2, "concat": False, "residual": True}),
        *({"add_self_loops": False, "negative_slope": 0.5, "bias": False}, BACKWARDS),
    ],
}
LAYERS = [(kind, options) for kind in KINDS for options in OPTIONS[kind]]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def draw_edges(count=40, sources=NODES, targets=NODES):
    """With loops and repeated edges, and with the last node isolated."""
    return torch.stack([torch.randint(each - 1, (count,)) for each in (sources, targets)])


def features(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def pair_of(kind, inputs=WIDTH, **options):
    ours, theirs = (getattr(each, kind)(inputs, 4, **options).double() for each in (geometric, pyg))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def outcome(layer, *args, **kwargs):
    torch.manual_seed(1)
    outputs = torch.utils._pytree.tree_leaves(layer(*args, **kwargs))
    given = torch.utils._pytree.tree_leaves([args, kwargs, list(layer.parameters())])
    inputs = [each for each in given if getattr(each, "requires_grad", False)]
    loss = sum(each.sin().sum() for each in outputs if each.requires_grad)
    return outputs, torch.autograd.grad(loss, inputs, materialize_grads=True)


def assert_agree(layers, *args, is_fused=True, **kwargs):
    ours, theirs = layers
    if is_fused:
        ours.propagate = None
    torch.testing.assert_close(outcome(ours, *args, **kwargs), outcome(theirs, *args, **kwargs))


@pytest.mark.parametrize(("kind", "options"), LAYERS, ids=str)
@pytest.mark.parametrize("count", [40, 0])
def test_values_and_gradients(kind, options, count):
    if options.get("aggr") == "median" and not count:
        pytest.skip("PyG's median raises")
    layers, x, edges = pair_of(kind, **options), features(NODES, WIDTH), draw_edges(count)
    for graph in (edges, edges, draw_edges(count)):
        assert_agree(layers, x, graph)


@pytest.mark.parametrize("options", OPTIONS["GCNConv"], ids=str)
@pytest.mark.parametrize("batch", [(), (3,)])
def test_edge_weights_and_static_graphs(options, batch):
    weights = torch.rand(40, dtype=torch.float64, requires_grad="cached" not in options)
    assert_agree(
        pair_of("GCNConv", **options), features(*batch, NODES, WIDTH), draw_edges(), weights
    )
    assert_agree(pair_of("SAGEConv"), features(*batch, NODES, WIDTH), draw_edges())


@pytest.mark.parametrize("kind", ["SAGEConv", "GATConv"])
@pytest.mark.parametrize("targets", [7, 20])
def test_bipartite_graphs(kind, targets):
    x, edges = (features(NODES, WIDTH), features(targets, 3)), draw_edges(targets=targets)
    layers = pair_of(kind, (WIDTH, 3))
    assert_agree(layers, x, edges)
    assert_agree(layers, (x[0], None), edges, size=(NODES, targets))
    assert_agree(pair_of(kind), (x[0], features(targets, WIDTH)), edges)
    with pytest.raises(ValueError, match=f"x has {targets} nodes, but the graph has 30"):
        layers[0](x, edges, size=(NODES, 30))


@pytest.mark.parametrize("fill_value", ["mean", 0.5])
@pytest.mark.parametrize("shape", [(40, 3), (40,)])
@pytest.mark.parametrize("loops", [True, False])
def test_edge_features_and_attention_weights(fill_value, shape, loops):
    options = {"edge_dim": 3 if shape[1:] else 1, "fill_value": fill_value, "add_self_loops": loops}
    x, edges = features(NODES, WIDTH), draw_edges()
    layers = pair_of("GATConv", heads=2, **options)
    assert_agree(layers, x, edges, features(*shape), return_attention_weights=True)
    layers[0](x, edges, return_attention_weights=True)[1][0].zero_()
    assert_agree(layers, x, edges)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("to_matrix", [to_torch_csr_tensor, to_torch_coo_tensor])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_sparse_matrices(kind, to_matrix, is_weighted):
    edges = draw_edges().unique(dim=1)
    values = torch.rand(edges.shape[1], dtype=torch.float64) ** is_weighted
    matrix, x = to_matrix(edges, values, (NODES, NODES)), features(NODES, WIDTH)
    options = {"aggr": "sum"} if kind == "SAGEConv" and to_matrix is to_torch_coo_tensor else {}
    layers = pair_of(kind, **options)
    assert_agree(layers, x, matrix, is_fused=kind != "SAGEConv" or not is_weighted)
    matrix.values()[0] = 3
    assert_agree(pair_of(kind, **options), x, matrix, is_fused=kind != "SAGEConv")


@pytest.mark.parametrize("kind", KINDS)
def test_other_forms_of_an_edge_list(kind):
    (ours, theirs), x, edges = pair_of(kind), features(NODES, WIDTH), draw_edges()
    ours.propagate = None
    for graph in (
        edges.int(),
        edges.T.contiguous().T,
        EdgeIndex(edges, sparse_size=(NODES, NODES)),
    ):
        torch.testing.assert_close(ours(x, graph), theirs(x, edges))


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_that_torch_does_not_notice(kind):
    layers, x, edges = pair_of(kind), features(NODES, WIDTH), draw_edges()
    assert_agree(layers, x, edges)
    edges.numpy()[1, :5] = NODES - 1
    assert_agree(layers, x, edges)
    assert_agree(layers, features(NODES + 2, WIDTH), edges)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"add_self_loops": False}])
def test_layers_share_a_grouping_which_goes_with_the_graph(kind, options, monkeypatch):
    gc.collect()
    before, x, edges = len(_graphs._results), features(NODES, WIDTH), draw_edges()
    first, second = (pair_of(kind, **{} if kind == "SAGEConv" else options)[0] for _ in range(2))
    first(x, edges)
    monkeypatch.setattr(fastseg.Segments, "from_ids", None)
    second(x, edges)
    assert len(_graphs._results) == before + 1
    del edges
    assert len(_graphs._results) == before


@pytest.mark.parametrize("kind", KINDS)
def test_training_after_inference(kind):
    layers, x, edges = pair_of(kind), features(NODES, WIDTH), draw_edges()
    with torch.inference_mode():
        layers[0](x, edges)
    assert_agree(layers, x, edges)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("row", [0, 1])
@pytest.mark.parametrize("node", [-1, NODES])
def test_a_node_that_does_not_exist(kind, row, node):
    edges = draw_edges()
    edges[row, 3] = node
    with pytest.raises((IndexError, RuntimeError, ValueError), match=str(node)):
        pair_of(kind)[0](features(NODES, WIDTH), edges)


@pytest.mark.parametrize("kind", KINDS)
def test_whatever_needs_the_messages_gets_them(kind):
    x, edges = features(NODES, WIDTH), draw_edges()
    assert_agree(pair_of(kind, aggr="softmax"), x, edges, is_fused=False)

    hooked = pair_of(kind)
    for layer in hooked:
        layer.register_message_forward_hook(lambda layer, inputs, messages: 2 * messages)
    assert_agree(hooked, x, edges, is_fused=False)

    explained, mask = pair_of(kind), torch.rand(40)
    for layer in explained:
        layer.add_self_loops = False
        set_masks(layer, mask, edges)
    assert_agree(explained, x, edges, is_fused=False)
    for layer in explained:
        clear_masks(layer)
    assert_agree(explained, x, edges)


class Doubled(geometric.SAGEConv):
    def message(self, x_j):
        return 2 * x_j


class Renamed(geometric.SAGEConv):
    pass


def test_a_subclass_is_fused_unless_it_has_its_own_messages():
    x, edges, theirs = features(NODES, WIDTH), draw_edges(), pair_of("SAGEConv")[1]
    doubled, renamed = Doubled(WIDTH, 4).double(), Renamed(WIDTH, 4).double()
    for layer in (doubled, renamed):
        layer.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(doubled(x, edges), theirs((2 * x, x), edges))
    assert_agree((renamed, theirs), x, edges)


@pytest.mark.parametrize("kind", KINDS)
def test_signatures_copies_and_torchscript(kind):
    (ours, theirs), x, edges = pair_of(kind), features(NODES, WIDTH), draw_edges()
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)
    assert inspect.signature(type(ours)) == inspect.signature(type(theirs))
    assert [*inspect.signature(ours.forward).parameters] == [
        *inspect.signature(theirs.forward).parameters
    ]
    ours(x, edges)
    others = [copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))]
    if kind != "GATConv":  # which PyG 2.8 cannot script
        others.append(torch.jit.script(ours))
    for other in others:
        torch.testing.assert_close(other(x, edges), theirs(x, edges))


@pytest.mark.parametrize("kind", KINDS)
def test_autocast(kind):
    ours, theirs = (layer.float() for layer in pair_of(kind))
    x, edges = torch.randn(NODES, WIDTH), draw_edges()
    with torch.autocast("cpu"):
        torch.testing.assert_close(ours(x, edges), theirs(x, edges))


@pytest.mark.parametrize("kind", KINDS)
def test_second_derivatives(kind):
    x, edges = features(NODES, WIDTH).detach(), draw_edges()
    ours, theirs = (
        torch.func.hessian(lambda x, layer=layer: layer(x, edges).sin().sum())(x)
        for layer in pair_of(kind)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_graph(kind):
    (ours, theirs), x = pair_of(kind), features(NODES, WIDTH)
    ours.compile(fullgraph=True, backend="aot_eager")
    for edges in (draw_edges(), draw_edges()):
        assert_agree((ours, theirs), x, edges)
    edges[1, 0] = -1
    with pytest.raises((RuntimeError, ValueError), match=r"out of (range|bounds)"):
        ours(x, edges)


def test_compiled_attention_has_no_size_that_depends_on_the_edges():
    """Such a size breaks a graph that is not full, and Inductor fails on it in a second layer."""
    torch.compiler.reset()
    (ours, theirs), edges, counter = pair_of("GATConv"), draw_edges(), CompileCounter()
    edges[:, :3] = 2
    ours.compile(backend=counter)
    assert_agree((ours, theirs), features(NODES, WIDTH), edges)
    assert counter.frame_count == 1


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_takes_graphs_of_any_size(kind):
    (ours, theirs), any_size = pair_of(kind), torch.export.Dim.DYNAMIC
    example = features(NODES, WIDTH).detach(), draw_edges()
    exported = torch.export.export(ours, example, dynamic_shapes=({0: any_size}, {1: any_size}))
    other = features(20, WIDTH), draw_edges(50, 20, 20)
    torch.testing.assert_close(exported.module()(*other), theirs(*other))


@pytest.mark.filterwarnings("ignore:`torch.jit", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_trace_takes_graphs_of_any_size(kind):
    ours, theirs = pair_of(kind)
    traced = torch.jit.trace(ours, (features(NODES, WIDTH), draw_edges()), check_trace=False)
    other = features(20, WIDTH), draw_edges(50, 20, 20)
    torch.testing.assert_close(traced(*other), theirs(*other))


@pytest.mark.filterwarnings("ignore:`torch.jit", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", ["sum", "std"])
def test_an_aggregation_in_torchscript(name):
    layer = pyg.GraphConv(WIDTH, 4, aggr=geometric.SegmentAggregation(name)).double()
    other = features(20, WIDTH), draw_edges(50, 20, 20)
    expected = layer(*other)
    traced = torch.jit.trace(layer, (features(NODES, WIDTH), draw_edges()), check_trace=False)
    for each in (traced, torch.jit.script(layer)):
        torch.testing.assert_close(each(*other), expected)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_over_graphs():
    x, graphs = features(2, NODES, WIDTH), torch.stack([draw_edges(), draw_edges()])
    torch.testing.assert_close(*(torch.vmap(each)(x, graphs) for each in pair_of("SAGEConv")))


@pytest.mark.parametrize("kind", ["GCNConv", "GATConv"])
def test_an_edge_index_that_has_inferred_too_few_nodes(kind):
    edges = EdgeIndex(draw_edges())
    assert max(edges.get_sparse_size()) < NODES
    assert_agree(pair_of(kind), features(NODES, WIDTH), edges)


@pytest.mark.parametrize("kind", KINDS)
def test_a_hook_on_the_aggregation(kind):
    layers = pair_of(kind)
    for layer in layers:
        layer.aggr_module.register_forward_hook(lambda module, inputs, output: 2 * output)
    assert_agree(layers, features(NODES, WIDTH), draw_edges(), is_fused=False)


def test_a_backward_hook_on_the_projection():
    layers = pair_of("SAGEConv", project=True)
    layers[0].lin.register_full_backward_hook(lambda *_: None)
    assert_agree(layers, features(NODES, WIDTH), draw_edges())


def test_a_step_from_a_mixin():
    class Tripling:
        def update(self, inputs):
            return 3 * inputs

    class Tripled(Tripling, geometric.GCNConv):
        pass

    _, theirs = pair_of("GCNConv", bias=False)
    ours, x, edges = Tripled(WIDTH, 4, bias=False).double(), features(NODES, WIDTH), draw_edges()
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(x, edges), 3 * theirs(x, edges))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "var"])
def test_an_aggregation_of_integers(name):
    layers = geometric.SegmentAggregation(name), pyg.resolver.aggregation_resolver(name)
    x, index = torch.randint(5, (40, 3)), draw_edges()[0]
    torch.testing.assert_close(*(layer(x, index) for layer in layers))


@pytest.mark.parametrize("name", AGGREGATIONS)
def test_an_aggregation(name):
    layers = geometric.SegmentAggregation(name), pyg.resolver.aggregation_resolver(name)
    index = draw_edges()[0]
    assert_agree(layers, features(40, 3), index, dim_size=NODES, is_fused=False)
    assert_agree(layers, features(2, 40, 3), index, is_fused=False)
    assert_agree(layers, features(3, 40), index, dim=-1, is_fused=False)
    x, lengths = features(40, 3), torch.bincount(index, minlength=NODES)
    by_ptr = layers[0](x, ptr=torch_geometric.utils.cumsum(lengths))
    torch.testing.assert_close(by_ptr, layers[1](x, index.sort().values, dim_size=NODES))

    convs = [pyg.GraphConv(WIDTH, 4, aggr=each).double() for each in layers]
    convs[0].load_state_dict(convs[1].state_dict())
    assert_agree(convs, features(NODES, WIDTH), draw_edges(), is_fused=False)


def test_an_aggregation_checks_its_name_and_index():
    with pytest.raises(ValueError, match=r"name must be one of sum, .* but is 'mode'"):
        geometric.SegmentAggregation("mode")
    with pytest.raises(IndexError, match="index cannot be negative"):
        geometric.SegmentAggregation("sum")(torch.ones(2, 1), torch.tensor([0, -1]))


class Model(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.first = layers.SAGEConv(-1, 8)
        self.second = layers.GATConv(-1, 4, heads=2, dropout=0.2)
        self.third = layers.GCNConv(8, 3)

    def forward(self, x, edge_index):
        x = self.second(self.first(x, edge_index).relu(), edge_index).relu()
        return self.third(x, edge_index)


def test_a_model_trains_to_the_same_losses():
    x, edges, labels = torch.randn(200, 6), draw_edges(900, 200, 200), torch.randint(3, (200,))

    def train(layers):
        torch.manual_seed(2)
        model, losses = Model(layers), []
        optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
        for _ in range(20):
            optimizer.zero_grad()
            losses.append(torch.nn.functional.cross_entropy(model(x, edges), labels))
            losses[-1].backward()
            optimizer.step()
        return torch.stack(losses)

    ours = train(geometric)
    torch.testing.assert_close(ours, train(pyg), rtol=1e-4, atol=0)
    assert ours[-1] < ours[0]


class OneLayer(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layer = layers.SAGEConv(-1, 4)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


def test_to_hetero():
    x = {"a": torch.randn(NODES, 3), "b": torch.randn(7, 2)}
    edges = {("a", "to", "b"): draw_edges(targets=7), ("b", "to", "a"): draw_edges(sources=7)}

    def run(layers):
        torch.manual_seed(2)
        return pyg.to_hetero(OneLayer(layers), (list(x), list(edges)))(x, edges)

    torch.testing.assert_close(run(geometric), run(pyg))
