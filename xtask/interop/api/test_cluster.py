"""Any node of a cluster serves any call."""


def test_every_node_reports_the_same_three_nodes(fila_cluster):
    for node in fila_cluster:
        assert node.cli("cluster", "status").count(":26557") == 3
