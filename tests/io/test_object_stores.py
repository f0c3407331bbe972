import shutil
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import eigenstream as es
from tests.support.commands import command, facts, refusal
from tests.support.contract import rows_of
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal
from tests.support.stores import KEY, SECRET, bucket, s3_server, website  # noqa: F401

# ruff: noqa: F811

X, y = blobs(n=400, d=6)


def make_zarr(name="data.zarr", version=3, **layout):
    group = zarr.create_group(name, zarr_format=version)
    group.create_array("X", data=X, **({"chunks": (100, 6)} | layout))
    group.create_array("y", data=y)
    return name


def make_hdf5(**layout):
    with h5py.File("data.h5", "w") as file:
        file.create_dataset("X", data=X, **layout)
        file["y"] = y
    return "data.h5"


def make_npy():
    Path("data").mkdir()
    np.save("data/X.npy", np.asfortranarray(X))
    np.save("data/y.npy", y)
    return "data"


def opened(bucket, path):
    return es.open(f"{bucket.url}/{path}", storage_options=bucket.options)


def stored(bucket, path):
    """Return a result as its own library reads a copy of it."""
    name = path.split("/")[0]
    shutil.rmtree("copy", ignore_errors=True)
    bucket.fs.get(f"{bucket.url}/{name}", f"copy/{name}", recursive=name.endswith(".zarr"))
    if name.endswith(".h5"):
        with h5py.File(f"copy/{name}") as file:
            return file[path[len(name) + 1 :] or "data"][:]
    return (
        np.load(f"copy/{path}") if name.endswith(".npy") else zarr.open(f"copy/{path}", mode="r")[:]
    )


def whole_report(error):
    return "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    ("make", "inner"),
    [
        (make_zarr, "/X"),
        (lambda: make_zarr(version=2), ""),
        (lambda: make_zarr(chunks=(50, 3), shards=(200, 6)), "/X"),
        (lambda: Path(shutil.make_archive("data", "zip", make_zarr())).name, "/X"),
        (make_hdf5, "/X"),
        (lambda: make_hdf5(chunks=(50, 3), compression="gzip"), ""),
        (make_npy, "/X.npy"),
    ],
    ids=["zarr", "v2", "shards", "zip", "hdf5", "gzip", "npy"],
)
def test_rows_and_the_labels_beside_them_are_read_from_s3(bucket, make, inner):
    source = es.open(bucket.upload(make()) + inner, storage_options=bucket.options)
    assert_same_lda(es.LDA().fit(source, "y"), X, y)
    assert not bucket.server.count("^(PUT|POST|DELETE)")


def test_globs_label_urls_and_like_reuse_the_storage_options(bucket):
    for i in range(2):
        np.save(f"X{i}.npy", X[200 * i :][:200])
        np.save(f"y{i}.npy", y[200 * i :][:200])
        bucket.upload(f"X{i}.npy"), bucket.upload(f"y{i}.npy")
    source = opened(bucket, "X*.npy")
    for labels in (f"{bucket.url}/y*.npy", [f"{bucket.url}/y{i}.npy" for i in range(2)]):
        assert_same_lda(es.LDA().fit(source, labels), X, y)
    like = f"{bucket.url}/X*.npy"
    es.write(X, f"{bucket.url}/out.npy", like=like, storage_options=bucket.options)
    assert not bucket.server.count("without-options")


def test_a_cluster_reads_s3_with_the_options_of_the_source(bucket, client):
    bucket.upload(make_zarr())
    assert_same_lda(es.LDA().fit(opened(bucket, "data.zarr"), "y"), X, y)


def test_a_remote_array_that_the_user_opened_is_read(bucket):
    url = bucket.upload(make_zarr())
    array = zarr.open_array(f"{url}/X", mode="r", storage_options=bucket.options)
    assert_same_pca(es.PCA().fit(array), X)
    with pytest.raises(es.InputError, match="overlaps"):
        scores = es.PCA().fit_transform(array)
        es.write(scores, f"{url}/X", overwrite=True, storage_options=bucket.options)


@pytest.fixture
def environment(bucket, monkeypatch):

    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.server.url)


def test_the_command_line_reaches_s3_through_the_environment(bucket, environment):
    data, model = bucket.upload(make_zarr()), f"{bucket.url}/model.npz"
    facts("pca", data, "-k", 2, "-o", model, "--scores", f"{bucket.url}/scores.zarr")
    np.testing.assert_allclose(stored(bucket, "scores.zarr"), es.PCA(2).fit_transform(X), atol=1e-9)
    assert facts("info", model)["n_samples_seen"] == 400
    assert facts("merge", f"{bucket.url}/mod*.npz", "-o", "merged.npz")["n_samples_seen"] == 400
    assert "model.npz" in refusal("info", f"{bucket.url}/mistyped.npz")


def test_two_updates_of_a_remote_model_lose_no_rows(bucket, environment):
    from eigenstream.cli.flags import Reading, Running
    from eigenstream.cli.models import update
    from eigenstream.cli.second import YReading

    model = f"{bucket.url}/model.npz"
    es.PCA().fit(X).save(model)
    np.save("a.npy", 2 * X), np.save("b.npy", 3 * X)
    bucket.server.delay = 0.01
    flags = Reading(), YReading(), Running(quiet=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: update(model, [f"{name}.npy"], *flags), "ab"))
    assert es.load(model).n_samples_seen_ == 1200
    assert bucket.keys() == ["model.npz"]


def test_the_lock_of_a_killed_remote_update_lapses(bucket, environment, monkeypatch):
    monkeypatch.setattr("eigenstream.io.locks.PATIENCE", 0)
    es.PCA().fit(X).save(f"{bucket.url}/model.npz")
    np.save("X.npy", X)
    bucket.fs.pipe_file(f"{bucket.url}/.model.npz.lock", b"locked")
    assert command("update", f"{bucket.url}/model.npz", "X.npy").status == 0
    assert bucket.keys() == ["model.npz"]


@pytest.mark.parametrize("path", ["r.zarr", "r.zarr/a/b", "r.h5", "r.h5/a/b", "r.npy"])
def test_a_remote_result_is_replaced_only_when_asked_and_then_wholly(bucket, path):
    url, options = f"{bucket.url}/{path}", {"storage_options": bucket.options}
    large = normal(3, 2**17)
    es.write(large, url, **options)
    np.testing.assert_array_equal(rows_of(opened(bucket, path)), large)
    with pytest.raises(es.InputError, match="already exists"):
        es.write(X, url, **options)
    es.write(iter([X[:7], X[7:]]), url, overwrite=True, **options)
    np.testing.assert_array_equal(stored(bucket, path), X)
    np.testing.assert_array_equal(rows_of(opened(bucket, path)), X)
    if ".zarr" in path:
        assert bucket.keys(path) == ["c.0.0", "zarr.json"]


@pytest.mark.parametrize("path", ["r.zarr", "r.npy"])
def test_a_large_remote_result_takes_no_local_disk(bucket, path, monkeypatch):
    monkeypatch.setattr("eigenstream.io.atomic.tempfile", None)
    values = np.arange(1_200_000.0).reshape(-1, 4)
    es.write(values, f"{bucket.url}/{path}", storage_options=bucket.options)
    np.testing.assert_array_equal(rows_of(opened(bucket, path), block_rows=2**16), values)


@pytest.mark.parametrize("path", ["r.parquet", "r.tsv"])
def test_a_remote_table_takes_no_local_disk(bucket, path, monkeypatch):
    pytest.importorskip("pyarrow")
    es.write(X, path)
    monkeypatch.setattr("eigenstream.io.atomic.tempfile", None)
    es.write(X, f"{bucket.url}/{path}", storage_options=bucket.options)
    assert bucket.fs.cat_file(f"{bucket.url}/{path}") == Path(path).read_bytes()
    np.testing.assert_array_equal(rows_of(opened(bucket, path)), X)


@pytest.mark.parametrize(
    ("path", "failing"),
    [
        ("r.zarr", r"^PUT .*c\.1\.0"),
        ("r.zarr", r"^PUT .*zarr\.json"),
        ("r.npy", "^PUT .*partNumber=1"),
        ("r.h5", "^POST .*uploadId"),
    ],
)
def test_a_remote_write_that_fails_leaves_the_earlier_result(bucket, path, failing):
    url, options = f"{bucket.url}/{path}", {"storage_options": bucket.options}
    es.write(X, url, **options)
    bucket.server.fail(failing)
    with pytest.raises(es.InputError, match=path):
        es.write(np.ones((9, 2**17)), url, overwrite=True, **options)
    bucket.server.reset()
    np.testing.assert_array_equal(stored(bucket, path), X)
    assert not bucket.fs.list_multipart_uploads(bucket.url[5:])
    es.write(X[:5], url, overwrite=True, **options)
    assert bucket.keys() in ([path], ["r.zarr/c.0.0", "r.zarr/zarr.json"])


def test_an_unfinished_remote_result_does_not_open(bucket):
    def blocks():
        yield from np.ones((9, 2, 2**17))
        # This is what a kill would leave.
        assert bucket.keys("r.zarr")
        with pytest.raises(es.InputError, match="not one that holds data"):
            opened(bucket, "r.zarr")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        es.write(blocks(), f"{bucket.url}/r.zarr", storage_options=bucket.options)
    assert bucket.keys() == []


def test_a_remote_folder_that_is_not_a_result_is_kept(bucket):
    url, before = bucket.upload(make_zarr()), bucket.keys()
    with pytest.raises(es.InputError, match="not a result"):
        es.write(X, url, overwrite=True, storage_options=bucket.options)
    assert bucket.keys() == before


def test_a_store_that_another_client_rewrites_is_read_afresh(bucket):
    np.save("a.npy", X[:100])
    bucket.upload("a.npy")
    assert_same_pca(es.PCA().fit(opened(bucket, "*.npy")), X[:100])
    np.save("a.npy", X[:300]), np.save("b.npy", X[300:])
    bucket.upload("a.npy"), bucket.upload("b.npy")
    assert_same_pca(es.PCA().fit(opened(bucket, "*.npy")), X)


def test_s3_requests_that_fail_for_a_while_are_retried(bucket):
    bucket.upload(make_zarr())
    del bucket.options["config_kwargs"]
    bucket.server.fail("^GET .*X/c/2/0", times=1)
    assert_same_pca(es.PCA().fit(opened(bucket, "data.zarr")), X)
    assert bucket.server.count("X/c/2/0") == 2
    assert bucket.server.count("X/c/1/0") == 1


@pytest.mark.parametrize("status", ["500 Internal Server Error", "403 Forbidden", "404 Not Found"])
@pytest.mark.parametrize("layout", [{}, {"compressors": zarr.codecs.Crc32cCodec()}], ids=len)
def test_a_failed_read_is_never_taken_for_an_absent_chunk(bucket, status, layout):
    bucket.upload(make_zarr(**layout))
    bucket.server.fail("^GET .*X/c/2/0", status)
    with pytest.raises(
        es.InputError, match=r"data.zarr/X: rows \d+ to 399 cannot be read"
    ) as error:
        es.PCA().fit(opened(bucket, "data.zarr"))
    assert SECRET not in whole_report(error)


def test_a_failed_read_of_hdf5_is_never_taken_for_an_unwritten_chunk(bucket):
    with h5py.File("big.h5", "w") as file:
        file.create_dataset("X", data=np.ones((8, 2**16)), chunks=(1, 2**16))
    bucket.upload("big.h5")
    blocks = opened(bucket, "big.h5").read(0, 8, 1)
    next(blocks)
    bucket.server.fail("^GET")
    with pytest.raises(es.InputError, match=r"big.h5/X: rows \d to \d .*Check the connection"):
        list(blocks)


def test_absent_remote_chunks_are_refused(bucket):
    bucket.fs.rm_file(bucket.upload(make_zarr()) + "/X/c/1/0")
    with pytest.raises(es.InputError, match="1 of 4 chunks is absent, first in rows 100 to"):
        es.PCA().fit(opened(bucket, "data.zarr"))


@pytest.mark.parametrize(("make", "version"), [(make_zarr, 3), (make_zarr, 2), (make_hdf5, None)])
def test_a_bucket_that_may_not_be_listed_is_read(bucket, make, version):
    name = make(version=version) if version else make()
    bucket.upload(name)
    # To a caller who may not list, S3 denies a key that is absent.
    there = "|".join(bucket.keys())
    bucket.server.fail(rf"^\w+ /(?!\w+/({there})$)", "403 Forbidden")
    assert_same_lda(es.LDA().fit(opened(bucket, f"{name}/X"), "y"), X, y)
    with pytest.raises(es.InputError, match="denied"):
        opened(bucket, "mistyped.zarr")


def test_credentials_reach_no_message_model_or_log(bucket, caplog):
    caplog.set_level("INFO")
    bucket.upload(make_zarr())
    source = opened(bucket, "data.zarr")
    es.PCA().fit(source).save(f"{bucket.url}/model.npz", storage_options=bucket.options)
    assert_same_pca(es.load(f"{bucket.url}/model.npz", storage_options=bucket.options), X)
    said = repr(source) + repr(source.stamp.files[0].location) + repr(source.stamp.paths)
    said += bucket.fs.cat_file(f"{bucket.url}/model.npz").decode("latin-1")
    for status in ("403 Forbidden", "500 Internal Server Error"):
        bucket.server.reset()
        bucket.server.fail("", status)
        for call in (
            es.open,
            es.load,
            es.PCA().fit(X).save,
            lambda to, **it: es.write(X, to, **it),
        ):
            with pytest.raises(es.InputError, match="credentials") as error:
                call(f"{bucket.url}/model.npy", storage_options=bucket.options)
            said += whole_report(error)
    assert SECRET not in said + caplog.text
    assert KEY not in said + caplog.text


def test_a_mistyped_bucket_or_name_is_explained(bucket):
    bucket.upload(make_zarr())
    with pytest.raises(es.InputError, match=r"does not exist.*holds 'data.zarr'"):
        opened(bucket, "date.zarr")
    with pytest.raises(es.InputError, match="It holds 'X', 'y'"):
        opened(bucket, "data.zarr/Z")
    with pytest.raises(es.InputError, match="does not exist"):
        es.open("s3://no-such-bucket/data.zarr", storage_options=bucket.options)


def test_requests_overlap_on_one_thread(website):
    zarr.create_array("X.zarr", data=X, chunks=(10, 6))
    source = es.open(f"{website.url}/X.zarr")
    website.delay = 0.2
    np.testing.assert_array_equal(rows_of(source, block_rows=16), X)
    assert website.most_busy >= 16


@pytest.mark.parametrize(("make", "failing"), [(make_zarr, "c/2/0"), (make_hdf5, "GET .*data.h5$")])
def test_a_web_server_is_tried_a_bounded_number_of_times(website, make, failing):
    source = es.open(f"{website.url}/{make()}/X")
    website.fail(failing, "503 Service Unavailable", times=3)
    assert_same_lda(es.LDA().fit(source, "y"), X, y)
    website.reset()
    website.fail(failing, "503 Service Unavailable")
    with pytest.raises(es.InputError, match=r"503.*Check the connection"):
        rows_of(source, block_rows=400)
    assert website.count(failing) == 4


def test_absent_chunks_are_found_on_a_web_server_that_lists_nothing(website):
    Path(make_zarr(), "X/c/2/0").unlink()
    with pytest.raises(es.InputError, match="first in rows 200 to 299"):
        es.PCA().fit(f"{website.url}/data.zarr/X")


def test_a_login_or_signature_in_a_url_is_used_and_never_shown(website):
    np.save("X.npy", X)
    url = website.url.replace("://", f"://user:{SECRET}@") + f"/X.npy?signature={SECRET}"
    source = es.open(url)
    assert_same_pca(es.PCA().fit(source), X)
    assert website.count("signature") == len(website.requests)
    said = repr(source) + repr(source.stamp.files[0].location) + repr(source.stamp.paths)
    for status in ("503 Service Unavailable", "403 Forbidden", "404 Not Found"):
        website.reset()
        website.fail("", status)
        for given in (source, url):
            with pytest.raises(es.InputError) as error:
                es.PCA().fit(given)
            said += whole_report(error)
    assert SECRET not in said


@pytest.mark.parametrize("path", ["r.zarr", "r.h5/a", "r.npy"])
def test_any_file_system_of_fsspec_serves(path, tmp_path):
    url = f"memory://{tmp_path.name}/{path}"
    es.write(X[:5], url)
    es.write(X, url, overwrite=True)
    es.PCA().fit(url).save(f"memory://{tmp_path.name}/model.npz")
    assert_same_pca(es.load(f"memory://{tmp_path.name}/model.npz"), X)
