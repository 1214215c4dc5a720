import pytest
import yaml

from batchinference import __version__


def test_it_says_when_it_assumes_the_defaults(cli, write_manifest):
    code, out, err = cli("render", write_manifest())
    assert (code, [job["kind"] for job in yaml.safe_load_all(out)]) == (0, ["Job"] * 3)
    assert "--values" in err


@pytest.mark.parametrize(
    ("image", "ending"), [({}, f":{__version__}"), ({"tag": 7}, ":7"), ({"digest": "d:1"}, "@d:1")]
)
def test_values_files_merge_as_in_helm(cli, write_manifest, tmp_path, image, ending):
    defaults = {"tolerations": [{"key": "first"}], "stageResources": {"requests": {"cpu": "1"}}}
    (tmp_path / "a").write_text(
        yaml.safe_dump({"image": {"repository": "host:5000/bi"} | image, "jobDefaults": defaults})
    )
    (tmp_path / "b").write_text("{replicas: 2, jobDefaults: {tolerations: [{key: second}]}}")
    _, out, err = cli("render", write_manifest(resources={"gpus": 0}), "-f", "a", "-f", "b")
    pod = next(yaml.safe_load_all(out))["spec"]["template"]["spec"]
    assert (pod["containers"][0]["image"], pod["tolerations"], err) == (
        f"host:5000/bi{ending}",
        [{"key": "second"}],
        "",
    )
    assert pod["containers"][0]["resources"]["requests"] == {"cpu": "1", "memory": "512Mi"}


@pytest.mark.parametrize("content", ["[", "text", "jobDefaults: {imag: x}", "jobDefaults: 3"])
def test_a_bad_values_file(cli, write_manifest, tmp_path, content):
    (tmp_path / "values").write_text(content)
    code, _, err = cli("render", write_manifest(), "--values=values")
    assert code == 1
    assert err.startswith("Error: values")
