import pytest

from tests.manual import follow


@pytest.mark.slow
def test_the_guide_gives_a_table_and_a_figure_and_the_other_pages_examples_run(cluster_lab):
    output = follow(cluster_lab, "docs/guides/paper.md")
    assert "Figure 2: accuracy (%) against dataset, by algorithm (averaged over target)." in output
    assert "algorithm & pacs & vlcs & Average" in (cluster_lab.folder / "table.tex").read_text()
    assert (cluster_lab.folder / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert "algorithm = ours has the best mean accuracy, 8" in follow(cluster_lab, "docs/report.md")
    follow(cluster_lab, "docs/statistics.md")
    assert "algorithm,ours,erm,accuracy" in (cluster_lab.folder / "effects.csv").read_text()

    def export(grid):
        return cluster_lab.orch("export", grid, "--summary", "-o", "table.md").stderr

    assert "as it was submitted" not in export("bench")
    with (cluster_lab.folder / "bench.yaml").open("a") as file:
        file.write("description: edited\n")
    assert "give the file bench.yaml" in export("bench")
    assert "as it was submitted" not in export("bench.yaml")
