"""Coverage-guided fuzzing of the project's parsers, on Linux. Needs `pip install atheris`.

    python -m benchmarks.fuzz table|recording|calibration|serial WORK_DIRECTORY [CPU_SECONDS]

Checksums are recomputed, so that mutations reach the code behind them. An unexpected exception,
10 s of CPU time on one input, or an allocation past 3 GiB is a finding: its input and traceback
are saved in WORK_DIRECTORY/findings, the run continues, and the exit status is 1.
"""

import io
import json
import logging
import os
import resource
import shutil
import signal
import sys
import time
import traceback
import warnings
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["calibration", "instrument"]):
    from calibration import Calibration, CalibrationError, encoding
    from instrument.devices.interfaces import ApertureInfo, SequenceTiming
    from instrument.devices.serial import coding, framing, messages
    from instrument.devices.serial.server import ApertureServer
    from instrument.errors import InstrumentError
    from instrument.formats.spectra.readers import read_spectrum
    from instrument.formats.spectra.wavelengths import read_wavelengths
    from instrument.recording import Recording
    from instrument.recording.checksum import compute_checksum
    from instrument.recording.verification import verify_recording
    from instrument.recording.white_file import decode_white

FIXTURE = Path(__file__).parents[1] / "tests/fixtures/recording-format-1"
MEMORY_LIMIT_BYTES, INPUT_TIMEOUT_S = 3 * 2**30, 10


def create_table_target(directory):
    path = directory / "table.txt"

    def parse(data):
        path.write_bytes(data)
        for read in (read_spectrum, read_wavelengths):
            with suppress(InstrumentError):
                read(path)

    return parse, [
        b"Run 7\nnm;R [%]\n400,5;1,5\n410;2 000,25\n420;NaN\n430;4\nMean;3\n",
        b'# wavelength (um),Dark,Reflectance\n.4,5,"1,200.5"\n.5,5,2e1\n.6,5,#DIV/0!\n.7,5,3\n',
        b"nm\t400\t410\t420\t430\t440\nR (%)\t1\t2\t3\t4\t5\n",
        b"[453.3, 457.6, 462.0]\n",
        b"##TITLE=a\n##XUNITS=NANOMETERS\n##YFACTOR=.1\n##FIRSTX=400\n##LASTX=430\n##NPOINTS=4\n"
        b"##XYDATA=(X++(Y..Y))\n400 1 2\n420 C K\n##END=\n",
        b"BEGIN_DATA_FORMAT\nID nm400 nm410\nEND_DATA_FORMAT\nBEGIN_DATA\n1 .4 .5\nEND_DATA\n",
    ]


def create_calibration_target(directory):
    document = json.loads((FIXTURE / "calibration.json").read_bytes())
    original = Calibration.load(FIXTURE / "calibration.json")

    def parse(data):
        with suppress(ValueError, RecursionError):
            body = json.loads(data)
            data = json.dumps(
                document | {"id": encoding._compute_checksum(body), "body": body}
            ).encode()
        with suppress(CalibrationError):
            calibration = Calibration.from_bytes(data)
            calibration.require_devices(original.camera, original.aperture)
            assert np.isfinite(calibration.wavelengths_nm).all(), calibration.caveats
            calibration.rectify(np.ones(original.camera.shape, np.uint16), 1000, 0)
            calibration.predict_mask(calibration.pattern_for(np.ones(calibration.cell_shape)))

    return parse, [json.dumps(document["body"], separators=(",", ":")).encode()]


def replace_member(content, name, data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer, "w") as archive:
        for member in source.namelist():
            archive.writestr(member, data if member == name else source.read(member))
        archive.comment = source.comment
    return buffer.getvalue()


def create_recording_target(directory):
    root = shutil.copytree(FIXTURE, directory / "recording", dirs_exist_ok=True)
    shot = "shots/000/000001-1of2.npz"
    parts = [("manifest.json", None), ("events/000001.json", None), (shot, None)]
    parts += [(shot, "shot.json"), (shot, "pattern.npy"), ("white.zip", "white.json")]
    parts += [("white.zip", None)]
    originals = {name: (FIXTURE / name).read_bytes() for name, _ in parts}

    def parse(data):
        name, member = parts[data[0] % len(parts) if data else 0]
        content = replace_member(originals[name], member, data[1:]) if member else data[1:]
        if name != "white.zip":
            end = b'"\n}\n' if name.endswith(".json") else b""
            body = content[: -8 - len(end)]
            content = body + compute_checksum(body) + end
        (root / name).write_bytes(content)
        try:
            with suppress(InstrumentError):
                decode_white(content, root) if name == "white.zip" else verify_recording(
                    Recording(root)
                )
        finally:
            (root / name).write_bytes(originals[name])

    return parse, [
        bytes([index])
        + (zipfile.ZipFile(FIXTURE / name).read(member) if member else originals[name])
        for index, (name, member) in enumerate(parts)
    ]


class NullAperture:
    info = ApertureInfo("model", "serial", (12, 20))

    def show(self, pattern):
        assert pattern.shape == self.info.shape

    def preload(self, *arguments):
        pass

    load_sequence = start_sequence = stop_sequence = close = preload
    max_sequence_length = 8


def create_serial_target(directory):
    shape, separator = NullAperture.info.shape, b"\xfe\xfe"

    def parse(data):
        server = ApertureServer(NullAperture())
        server.handle_bytes(data[:7])
        server.handle_bytes(data[7:] + framing.END)
        for body in filter(None, data.split(separator)[:8]):
            wire = framing.encode_frame(body)
            assert framing.Deframer().extract_bodies(wire) == [body]
            assert b"driver crashed" not in server.handle_bytes(wire)
            with suppress(ValueError):
                messages.DeviceIdentity.from_bytes(body)
            with suppress(ValueError):
                assert coding.decode_pattern(body, shape).shape == shape

    seeds = [messages.DeviceIdentity(NullAperture.info, 4, 64, True, 99).to_bytes()]
    for deflate in (False, True):
        coded = coding.encode_pattern(np.indices(shape).sum(axis=0) % 2 == 0, deflate=deflate)
        store = messages.STORE.pack(0, len(coded), 0) + coded
        show = messages.SHOW.pack(0, crc := zlib.crc32(coded))
        load = messages.encode_load_payload([(0, crc)], SequenceTiming(1000, 100, 0))
        payloads = enumerate([b"", store, show, b"\0", b"", load, bytes(4), b""], start=1)
        requests = [messages.HEADER.pack(1, code, code) + payload for code, payload in payloads]
        seeds += [coded, separator.join(requests), b"".join(map(framing.encode_frame, requests))]
    return parse, seeds


def raise_timeout(signal_number, frame):
    raise KeyboardInterrupt(f"one input took {INPUT_TIMEOUT_S} s of CPU time")


def main(target, work_directory, cpu_seconds="600"):
    directory = Path(work_directory)
    corpus, findings = directory / "corpus", directory / "findings"
    for path in (corpus, findings):
        path.mkdir(parents=True, exist_ok=True)
    parse, seeds = globals()[f"create_{target}_target"](directory)
    for index, seed in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(seed)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    signal.signal(signal.SIGVTALRM, raise_timeout)
    warnings.simplefilter("ignore")
    logging.disable()
    execution_count, start_s = 0, time.process_time()

    def run_input(data):
        nonlocal execution_count
        execution_count += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, INPUT_TIMEOUT_S)
        try:
            parse(data)
        except (Exception, KeyboardInterrupt) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            path = findings / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if not path.exists():
                path.write_bytes(data)
                path.with_suffix(".txt").write_text(traceback.format_exc(), encoding="utf-8")
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if (elapsed_s := time.process_time() - start_s) > float(cpu_seconds):
            count = len(list(findings.glob("*.txt")))
            print(f"{target}: {execution_count} runs, {elapsed_s:.0f} CPU s, {count} findings")
            sys.stdout.flush()
            os._exit(min(count, 1))  # libFuzzer has no other way to stop on CPU time

    flags = ["-rss_limit_mb=0", "-seed=1", f"-artifact_prefix={findings}/"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], run_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
