"""How long `verlc lsp` takes from an edit to its diagnostics, as a client sees it.

    python benchmarks/lsp_speed.py CHECKOUT

CHECKOUT is verl at v0.9.0, and is only read. In each of its examples of about 200 lines, an override is typed into the
buffer one character at a time. The exit status is 1 if the median edit is over the target.
"""

import argparse
import asyncio
import re
import statistics
import sys
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

VERLC = str(Path(sys.executable).with_name("verlc"))
LINES = range(190, 211)
TYPED = "data.max_response_length=2048"
TARGET_MILLISECONDS = 50
OVERRIDE_LINE = re.compile(r"(?m)^ +(?=(?:data|algorithm)\.\w+=)")


async def milliseconds(awaitable):
    start = time.perf_counter()
    await awaitable
    return (time.perf_counter() - start) * 1000


async def measure(client, published, path):
    """The time to open the script, those of its edits, and those of a completion and a hover."""
    uri, text = path.as_uri(), path.read_text()
    at = OVERRIDE_LINE.search(text).end()

    async def answered(send, params, version):
        send(params)
        while (await published.get()) != (uri, version):
            pass

    item = types.TextDocumentItem(uri, "shellscript", 0, text)
    opening = await milliseconds(answered(client.text_document_did_open, types.DidOpenTextDocumentParams(item), 0))
    edits = []
    for version in range(1, len(TYPED) + 1):
        change = types.TextDocumentContentChangeWholeDocument(f"{text[:at]}{TYPED[:version]} {text[at:]}")
        params = types.DidChangeTextDocumentParams(types.VersionedTextDocumentIdentifier(version, uri), [change])
        edits.append(await milliseconds(answered(client.text_document_did_change, params, version)))
    document = types.TextDocumentIdentifier(uri)
    place = types.Position(text.count("\n", 0, at), len(text[:at].rpartition("\n")[2]) + len("data."))
    completion = await milliseconds(client.text_document_completion_async(types.CompletionParams(document, place)))
    # A hover waits for the full check that a pause would bring.
    hover = await milliseconds(client.text_document_hover_async(types.HoverParams(document, place)))
    client.text_document_did_close(types.DidCloseTextDocumentParams(document))
    return opening, edits, completion, hover


async def run(checkout, scripts):
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda p: published.put_nowait((p.uri, p.version)))
    await client.start_io(VERLC, "lsp")
    start = client.initialize_async(types.InitializeParams(types.ClientCapabilities(), root_uri=checkout.as_uri()))
    print(f"start: {await milliseconds(start):.0f} ms\n")
    client.initialized(types.InitializedParams())
    print(f"{'milliseconds':48} lines  open  median edit  slowest  complete  hover")
    everything = []
    for path, lines in scripts.items():
        opening, edits, completion, hover = await measure(client, published, path)
        everything += edits
        print(
            f"{path.name:48} {lines:5} {opening:5.0f} {statistics.median(edits):12.1f} {max(edits):8.1f}"
            f" {completion:9.1f} {hover:6.1f}"
        )
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return everything


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    checkout = parser.parse_args().checkout.resolve()
    texts = {path: path.read_text() for path in sorted(checkout.glob("examples/**/*.sh"))}
    scripts = {
        p: text.count("\n") for p, text in texts.items() if text.count("\n") in LINES and OVERRIDE_LINE.search(text)
    }
    if not scripts:
        parser.error(f"{checkout} has no example of about 200 lines; name a checkout of verl at v0.9.0")
    edits = asyncio.run(run(checkout, scripts))
    median, ninth = statistics.median(edits), statistics.quantiles(edits, n=10)[-1]
    print(
        f"\n{len(edits)} edits: median {median:.1f} ms, 90th percentile {ninth:.1f} ms, target {TARGET_MILLISECONDS} ms"
    )
    sys.exit(int(median > TARGET_MILLISECONDS))


if __name__ == "__main__":
    main()
