"""One small scan, and builders of files that hold it. The builders follow the layout of instruments' files."""

import io
import struct
import zipfile

import numpy as np

ANGLES = 20 + 0.25 * np.arange(200)
COUNTS = np.random.default_rng(0).poisson(200 + 900 * np.exp(-(((ANGLES[:, None] - [27, 36, 54]) / 0.5) ** 2)).sum(1))
CU_KALPHA1 = 1.540593


def assert_scan_equal(pattern, counts=COUNTS):
    np.testing.assert_allclose(pattern.two_theta, ANGLES, atol=1e-4)
    np.testing.assert_allclose(pattern.counts, counts, rtol=1e-6)


def format_rows(*columns, delimiter=" "):
    return "".join(delimiter.join(f"{value:.8g}" for value in row) + "\n" for row in zip(*columns, strict=True))


def format_list(values, delimiter=" ", row_length=8):
    rows = (values[start : start + row_length] for start in range(0, len(values), row_length))
    return "".join(delimiter.join(f"{value:.8g}" for value in row) + "\n" for row in rows)


def build_archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


# Each builder takes ranges of (angles, counts, seconds per point), and the name of the scanned axis if not 2θ.


def build_xrdml(ranges, axis=None, *, ratio=0.5, optics="", corrections="", tag="counts", attributes=""):
    scans = ""
    for angles, counts, time in ranges:
        span = f"<startPosition>{angles[0]}</startPosition><endPosition>{angles[-1]}</endPosition>"
        two_theta = "<commonPosition>30</commonPosition>" if axis else span
        scans += f"""<scan scanAxis="{axis or "Gonio"}"><dataPoints>
            <positions axis="2Theta" unit="deg">{two_theta}</positions><positions axis="Omega">{span}</positions>
            {corrections}<commonCountingTime unit="seconds">{time}</commonCountingTime>
            <{tag} unit="counts">{format_list(counts)}</{tag}></dataPoints></scan>"""
    return f"""<?xml version="1.0" encoding="UTF-8"?>
        <xrdMeasurements xmlns="http://www.xrdml.com/XRDMeasurement/2.3"><xrdMeasurement {attributes}>
        <usedWavelength intended="K-Alpha 1"><kAlpha1 unit="Angstrom">1.7890100</kAlpha1><kAlpha2>1.7929000</kAlpha2>
        <kBeta>1.6208300</kBeta><ratioKAlpha2KAlpha1>{ratio}</ratioKAlpha2KAlpha1></usedWavelength>
        {optics}{scans}</xrdMeasurement></xrdMeasurements>"""


def build_uxd(ranges, axis=None, *, monochromator_code=0):
    text = "; converted by XCH\n_FILEVERSION=2\n_SAMPLE='Mo Ka'\n_WL1=1.788970\n_WL2=1.792850\n_WLRATIO=0.500000\n"
    text += f"_MONOCHROMATOR={monochromator_code}\n_ANODE='Co'\n"
    for index, (angles, counts, time) in enumerate(ranges):
        text += f"; (Data for Range number {index + 1})\n_DRIVE='{axis or 'COUPLED'}'\n_STEPTIME={time}\n"
        text += f"_STEPSIZE={angles[1] - angles[0]}\n_START={angles[0]}\n_2THETA={angles[0]}\n"
        text += f"_COUNTS\n{format_list(counts)}" if index % 2 else f"_2THETACOUNTS\n{format_rows(angles, counts)}"
    return text


def build_ras(ranges, axis=None, *, fields=""):
    text = "*RAS_DATA_START\n"
    for angles, counts, time in ranges:
        step = angles[1] - angles[0]
        text += f"""*RAS_HEADER_START\n*HW_XG_TARGET_NAME "Co"\n*HW_XG_WAVE_LENGTH_ALPHA1 "1.788965"
*HW_XG_WAVE_LENGTH_ALPHA2 "1.792850"\n*HW_XG_WAVE_LENGTH_BETA "1.620790"\n*MEAS_COND_XG_WAVE_TYPE "Ka"
*MEAS_SCAN_AXIS_X_INTERNAL "{axis or "TwoThetaTheta"}"\n*MEAS_SCAN_SPEED "{60 * step / time}"
*MEAS_SCAN_SPEED_UNIT "deg/min"\n*MEAS_SCAN_STEP "{step}"\n*MEAS_SCAN_UNIT_Y "counts"\n{fields}\n*RAS_HEADER_END
*RAS_INT_START\n{format_rows(angles, counts, np.ones(len(counts)))}*RAS_INT_END\n"""
    return text + "*RAS_DATA_END\n"


def build_rasx(ranges, axis=None, *, optics="BB"):
    members = {"root.xml": '<Root Version="1.1.0.0"/>'}
    for index, (angles, counts, time) in enumerate(ranges):
        step = angles[1] - angles[0]
        profile = format_rows(angles, counts, np.ones(len(counts)), delimiter="\t")
        members[f"Data{index}/Profile{index}.txt"] = "\ufeff" + profile
        members[f"Data{index}/MesurementConditions{index}.xml"] = f"""\ufeff<MeasurementConditions><HWConfigurations>
            <XrayGenerator><TargetName>Co</TargetName><WaveType>Ka1</WaveType>
            <WavelengthKalpha1>1.788965</WavelengthKalpha1><WavelengthKalpha2>1.792850</WavelengthKalpha2>
            </XrayGenerator><Optics><Attribute>{optics}</Attribute></Optics></HWConfigurations>
            <ScanInformation><AxisName>{axis or "TwoThetaTheta"}</AxisName><Step>{step}</Step>
            <Speed>{60 * step / time}</Speed><SpeedUnit>deg/min</SpeedUnit><IntensityUnit>counts</IntensityUnit>
            </ScanInformation><RASHeader><Pair><string>*MEAS_SCAN_MODE_INTERNAL</string><string>CONTINUOUS</string>
            </Pair></RASHeader></MeasurementConditions>"""
    return build_archive(members)


def build_asc(ranges, axis=None, *, monochromator="Soller_slit_5.0deg"):
    text = f"""*TYPE\t\t=  Raw\n*I_MONOCHRO\t=  {monochromator}, 0.000000\n*SCAN_AXIS\t=  {axis or "2theta/theta"}
*TARGET\t\t=  27\n*XRAY_CHAR\t=  K-ALPHA\n*WAVE_LENGTH1\t=  1.78897\n*WAVE_LENGTH2\t=  1.79285
*SPEED_DIM\t=  sec./step\n*YUNIT\t\t=  counts\n"""
    for angles, counts, time in ranges:
        text += f"\n*BEGIN\n*START\t\t=  {angles[0]}\n*STOP\t\t=  {angles[-1]}\n*STEP\t\t=  {angles[1] - angles[0]}\n"
        text += f"*SPEED\t\t=  {time}\n*COUNT\t\t=  {len(counts)}\n{format_list(counts, ', ', 4)}*END\n"
    return text + "\n*EOF\n"


def build_brml(ranges, axis=None, *, optic="Slit"):
    members = {"experimentCollection.xml": "<ExperimentCollection/>"}
    for index, (angles, counts, time) in enumerate(ranges):
        rows = zip(angles, counts, strict=True)
        data = "".join(f"<Datum>{time},1,{angle / 2},{angle},{count}</Datum>" for angle, count in rows)
        members[f"Experiment0/RawData{index}.xml"] = f"""<RawData><DataRoutes><DataRoute RouteFlag="Measured">
            <ScanInformation><ScanAxes><ScanAxisInfo AxisId="{axis or "TwoTheta"}"/></ScanAxes></ScanInformation>{data}
            <DataViews><RawDataView Start="0" Length="1" LogicName="MeasuredTime"/>
            <RawDataView Start="1" Length="1" LogicName="AbsorptionFactor"/><RawDataView Start="2" Length="2"><Varying>
            <FieldDefinitions AxisId="Theta"/><FieldDefinitions AxisId="{axis or "TwoTheta"}"/></Varying></RawDataView>
            <RawDataView Start="4" Length="1"><Recording Category="Count"/></RawDataView></DataViews></DataRoute>
            </DataRoutes><FixedInformation><Instrument><PrimaryTracks><TrackInfoData><MountedOptics><InfoData><Tube>
            <WaveLengthAlpha1 Value="1.78897"/><WaveLengthAlpha2 Value="1.79285"/><WaveLengthRatio Value="0.5"/>
            </Tube></InfoData><InfoData><BeringInfo ClassPath="/Component/Optic/{optic}"/></InfoData></MountedOptics>
            </TrackInfoData></PrimaryTracks></Instrument></FixedInformation></RawData>"""
    return build_archive(members)


def pack_header(size, *fields):
    """Return `size` bytes that hold each field, given as (offset, struct format, *values)."""
    header = bytearray(size)
    for offset, layout, *values in fields:
        struct.pack_into(f"<{layout}", header, offset, *values)
    return bytes(header)


def build_raw_version_1(ranges):
    content = b""
    for index, (angles, counts, time) in enumerate(ranges, 1):
        fields = (0, "4sI2f", b"RAW ", len(counts), time, angles[1] - angles[0]), (24, "f", angles[0])
        content += pack_header(156, *fields, (72, "2f", 1.78897, 1.79285), (152, "I", index < len(ranges)))
        content += counts.astype("<f4").tobytes()
    return content


def build_raw_version_2(ranges):
    content = pack_header(256, (0, "4sH", b"RAW2", len(ranges)), (188, "2s3f", b"Co", 1.78897, 1.79285, 0.5))
    for angles, counts, time in ranges:
        content += pack_header(52, (0, "2H", 52, len(counts)), (8, "3f", time, angles[1] - angles[0], angles[0]))
        content += counts.astype("<f4").tobytes()
    return content


def build_raw_version_3(ranges, axis=None, *, monochromator_code=0):
    tube = (608, "4s", b"Co"), (616, "5d", 1.79026, 1.78897, 1.79285, 1.62079, 0.5)
    content = pack_header(712, (0, "8s2I", b"RAW1.01", 1, len(ranges)), (580, "i", monochromator_code), *tube)
    for angles, counts, time in ranges:
        fields = (0, "2I2d", 304, len(counts), angles[0] / 2, angles[0]), (176, "d", angles[1] - angles[0])
        content += pack_header(304, *fields, (192, "fi", time, 3 if axis else 0), (240, "d3I", 1.78897, 0, 4, 40))
        content += pack_header(40, (0, "2I", 110, 40)) + counts.astype("<f4").tobytes()
    return content


def build_raw_version_4(ranges, axis=None, *, monochromator_code=0):
    content = pack_header(61, (0, "8s", b"RAW4.00")) + pack_header(40, (0, "2I", 10, 40), (12, "8s", b"USER"))
    tube = (72, "5d", 1.79026, 1.78897, 1.79285, 1.62079, 0.5), (116, "4s", b"Co")
    content += pack_header(136, (0, "2I", 30, 136), (48, "i", monochromator_code), *tube)
    for angles, counts, time in ranges:
        scan = (32, "24s", (axis or "Locked Coupled").encode()), (112, "d", 1.78897), (136, "2I", 8, 92)
        grid = 72, "2dIf", angles[0], angles[1] - angles[0], len(counts), 1000 * time
        content += pack_header(160, (0, "2I", 160, len(counts)), grid, *scan)
        content += pack_header(92, (0, "3I24s", 50, 92, 1, b"2Theta"), (56, "d", angles[0]))
        content += b"".join(struct.pack("<fI", count, 1) for count in counts)
    return content
