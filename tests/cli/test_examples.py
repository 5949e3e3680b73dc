import nestjit
from nestjit.cli import main


def test_the_list_has_a_line_for_each_example(capsys):
    assert main(["examples"]) == 0
    assert dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()) == nestjit.examples()


def test_a_name_prints_the_file(capsys):
    assert main(["examples", "softmax"]) == 0
    assert capsys.readouterr().out == nestjit.example("softmax").read_text()


def test_command_reads_an_example_from_any_directory(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert main(["opt", "example:gemm"]) == 0
    assert "func.func @gemm" in capsys.readouterr().out
    assert main(["opt", "example:gem"]) == 1
    assert "unknown example 'gem'" in capsys.readouterr().err
