"""Small climate fields."""

import numpy as np
import xarray as xr

from tests.support.reference import normal

LAT, LON = np.array([-60.0, -10.0, 30.0, 75.0]), np.arange(5) * 72.0
PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 285.0, "_FillValue": -32767}


def sea(days=40, start="2001-01-01", land=False, seed=0):
    """Return temperatures over (time, lat, lon), with three cells of land if it is asked for."""
    values = 285 + normal(days, 4, 5, seed=seed) * np.linspace(4, 1, 20).reshape(4, 5)
    if land:
        values[:, 1, :3] = np.nan
    coords = {
        "time": xr.date_range(start, periods=days),
        "lat": ("lat", LAT, {"units": "degrees_north"}),
        "lon": LON,
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", {"units": "K"})


def flat(field, rows=1):
    """Return the matrix of a field whose first `rows` axes count its rows."""
    return np.asarray(field).reshape(int(np.prod(field.shape[:rows])), -1)
