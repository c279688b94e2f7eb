import boto3
import pytest
from moto.server import ThreadedMotoServer

from handmill.sharing.export import export
from handmill.sharing.options import Fetching
from handmill.sharing.remove import remove
from handmill.sharing.repair import repair
from handmill.sharing.restore import restore
from handmill.sharing.verify import verify
from handmill.storage import folder
from handmill.storage.dataset import Dataset
from tests.sharing.building import contents_of


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION"):
        monkeypatch.setenv(f"AWS_{name}", "us-east-1")
    yield boto3.Session().resource("s3").create_bucket(Bucket="shared")
    server.stop()


def test_every_command_works_in_s3(made, bucket):
    export(made.folder, "labels", "s3://shared/labels")
    reports = restore("s3://shared/labels", "s3://shared/set", [str(made.download)], Fetching(download=False))
    [source] = [report.source for report in reports if not report.error]

    bucket.upload_file(made.download, f"set/kept_videos/{source.id}.mp4")
    heard = []
    export("s3://shared/set", "video", "s3://shared/out", on_source=heard.append)
    assert [report.error for report in heard] == [None]
    assert bucket.Object(f"out/overlays/{source.id}.mp4").content_length > 1000

    bucket.Object("set/samples/000001.parquet").delete()
    assert [finding.fault for finding in verify(Dataset.open("s3://shared/set"))] == ["missing"]
    repair("s3://shared/set")
    assert not list(verify(Dataset.open("s3://shared/set")))

    remove("s3://shared/set", made.link)
    for each in bucket.objects.filter(Prefix="set/"):
        assert source.id.encode() not in each.key.encode() + each.get()["Body"].read()


def test_formats_are_the_same_from_and_to_s3(moving, bucket, tmp_path):
    for name, content in contents_of(moving.folder).items():
        bucket.put_object(Key=f"moving/{name}", Body=content)
    for form in ("webdataset", "hamer", "lerobot", "pose", "gltf"):
        export("s3://shared/moving", form, f"s3://shared/formats/{form}")
        export(moving.folder, form, tmp_path / "formats" / form)
    stored = {
        each.key: each.get()["Body"].read() for each in bucket.objects.filter(Prefix="formats/") if each.size
    }
    local = contents_of(tmp_path)
    assert stored.keys() == local.keys()
    assert [name for name in local if local[name] != stored[name]] == ["formats/hamer/datasets_tar.yaml"]


def test_a_file_too_large_to_copy_is_uploaded_to_its_name(bucket, monkeypatch):
    monkeypatch.setattr(folder, "_LARGEST_S3_COPY", 10)
    folder.Folder.at("s3://shared/big").write("large.gz", content := bytes(range(200)))
    objects = [each for each in bucket.objects.filter(Prefix="big/") if each.size]
    assert [(each.key, each.get()["Body"].read()) for each in objects] == [("big/large.gz", content)]
