"""The console in headless Chromium, and /metrics under Prometheus's parser. SCREENSHOTS names a folder for pictures."""

import json
import os
import shutil
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from harness.broker import Broker
from harness.java import Java
from harness.kcat import Kcat
from harness.process import background

pytestmark = pytest.mark.kbroker_only

MARKUP = '<img src=x onerror="window.wasRun=1">/#%'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def order(number):
    return f"order-{number}\t" + json.dumps({"id": 2**60 + number, "items": ["tea", "cup"], "paid": number % 2 == 0})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"))
    broker.url = f"http://127.0.0.1:{broker.spare_ports[0]}/"
    broker.kcat = Kcat(broker.address)
    try:
        broker.start({"num.partitions": 10_000})
        broker.kcat.produce("wide", ["last"], partition=9999)
        broker.stop()
        broker.start({"num.partitions": 3, "http.listener": broker.url})
        broker.kcat.produce("orders", map(order, range(300)), "-K\t", "-Hsource=shop", "-zlz4")
        broker.kcat.produce("odd", [f"{MARKUP}\t{MARKUP}", "\x01\x02AB"], "-K\t", f"-H<b>={MARKUP}")
        broker.kcat.run("-G", MARKUP, "-c100", "-Xauto.offset.reset=earliest", "orders")
        yield broker
    finally:
        broker.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser, site, request):
    """Any error in it, and any request to another site, fails the test."""
    faults, page = [], browser.new_page(base_url=site.url, viewport={"width": 1280, "height": 760})
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda sent: sent.url.startswith(site.url) or faults.append(sent.url))
    expect.set_options(timeout=30_000)
    yield page
    for scheme in ["light", "dark"] if (folder := os.environ.get("SCREENSHOTS")) else []:
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=f"{folder}/{request.node.name}-{scheme}.png")
    assert not faults and not page.evaluate("window.wasRun")
    page.close()


def test_the_overview_charts_what_is_produced(page, site):
    page.goto("")
    expect(page.locator(".tiles")).to_contain_text("10,007")
    site.kcat.produce("odd", ["x" * 100_000], partition=1)
    expect(page.locator("figure", has_text="Throughput").locator("svg")).to_contain_text("kB/s")
    expect(page.get_by_role("status")).to_have_text("healthy")


def test_the_theme_follows_the_system_until_it_is_switched(page):
    page.emulate_media(color_scheme="dark")
    page.goto("#/topics")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 18, 23)")
    page.get_by_label("Switch between").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_ten_thousand_partitions_come_a_page_at_a_time(page):
    page.goto("#/topics")
    page.get_by_label("Search topics").fill("WID")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="wide").click()
    page.get_by_label("Partition").fill("9999")
    expect(page.locator("summary")).to_contain_text("last")
    page.get_by_role("link", name="Settings").click()
    expect(page.locator("tr", has_text="cleanup.policy").first).to_contain_text("delete")
    page.get_by_role("link", name="Partitions").click()
    page.get_by_role("button", name="Next").click()
    expect(page.locator("main")).to_contain_text("10,000 partitions, page 2 of 200")


def test_records_are_browsed_searched_and_laid_out(page):
    page.goto("#/topics/orders")
    expect(page.locator("summary").first).to_contain_text("order-299")
    page.get_by_label("Start").select_option("From time")
    page.get_by_label("Time").fill("2020-01-01T00:00")
    expect(page.locator("summary").first).to_contain_text("order-0")
    page.get_by_label("Start").select_option("From offset")
    page.get_by_label("Offset").fill("120")
    expect(page.locator("summary").first).to_contain_text("order-120")
    page.get_by_role("button", name="Read on").click()
    expect(page.locator("summary")).to_have_count(100)
    page.get_by_label("Search keys").fill("ORDER-25")
    expect(page.locator("summary")).to_have_count(10)
    page.locator("summary").first.click()
    expect(page.locator("dl")).to_contain_text("source: shop")
    assert page.locator("pre").last.inner_text() == json.dumps(json.loads(order(250).split("\t")[1]), indent=2)


def test_a_tail_shows_new_records_with_markup_as_text_and_binary_as_hex(page, site):
    page.goto("#/topics/odd")
    page.get_by_role("button", name="Tail").click()
    page.locator("summary", has_text="01 02 41 42").click()
    page.locator("summary", has_text=MARKUP).click()
    expect(page.locator("dl").first).to_contain_text(f"<b>: {MARKUP}")
    expect(page.locator("pre", has_text="000000")).to_contain_text("..AB")
    site.kcat.produce("odd", ["just now"], partition=2)
    expect(page.locator("summary").first).to_contain_text("just now")


def test_a_group_shows_its_lag_and_members_and_they_are_among_the_clients(page, site, tmp_path):
    page.goto("#/groups")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("figcaption")).to_contain_text("200")
    member = ["kcat", "-b", site.address, f"-Xclient.id={MARKUP}", "-G", MARKUP, "odd"]
    with background(member, tmp_path / "records"):
        page.get_by_role("link", name="Clients").click()
        expect(page.locator("tr", has_text=MARKUP).first).to_contain_text("librdkafka")
        page.go_back()
        expect(page.locator("tr", has_text=MARKUP)).to_contain_text("odd 0, 1, 2")


def test_the_metrics_are_what_prometheus_reads(site):
    with urllib.request.urlopen(site.url + "metrics") as answer:
        families = {family.name: family for family in text_string_to_metric_families(answer.read().decode())}
    [lag] = [it for it in families["kafka_consumergroup_lag"].samples if it.labels["topic"] == "orders"]
    assert (lag.labels, lag.value) == ({"consumergroup": MARKUP, "topic": "orders", "partition": "0"}, 200)
    assert len(families["kafka_topic_partition_current_offset"].samples) == 10_007
    assert (families["kbroker_requests"].type, families["kbroker_sync_duration_seconds"].type) == (
        "counter",
        "histogram",
    )


def test_a_share_group_shows_its_lag_and_workers(page, site, tmp_path):
    """It comes last, since it adds an internal topic to those that are counted."""
    page.goto("#/groups")
    arguments = ["--topic", "odd", "--group", "workers"]
    with Java(site.address).background("console-share-consumer", *arguments, output=tmp_path / "records"):
        expect(page.locator("tr", has_text="workers")).to_contain_text("share")
        page.get_by_role("link", name="workers").click()
        expect(page.locator("tr", has_text="console-share-consumer")).to_contain_text("odd 0, 1, 2")
        expect(page.locator("figcaption")).to_contain_text("0")
        expect(page.locator("table", has_text="Done up to").locator("tbody tr")).to_have_count(3)
