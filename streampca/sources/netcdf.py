"""Gridded data under the CF conventions: NetCDF-3 and -4, zarr stores, and xarray objects."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.features import Coordinate, Features, listed
from streampca.location import Location
from streampca.sources import grid_roles
from streampca.sources.base import Part, Request, Source
from streampca.sources.cf_decoding import Unpacking
from streampca.sources.container import Container
from streampca.sources.grid_labels import SampleLabels, coordinate, decoded, holds_times
from streampca.sources.grid_variables import Variable, in_container
from streampca.sources.grid_xarray import in_xarray
from streampca.sources.labelled import Labelled
from streampca.sources.netcdf3 import in_netcdf3


def open_file(location: Location, request: Request) -> Source:
    container = Container.at(location)
    if container.kind == "netcdf":
        return GridSource(location.name, in_netcdf3(location), request, "NetCDF-3")
    with container.root() as root:
        variables = in_container(container, root)
        kind = "NetCDF-4" if container.kind == "hdf5" else "CF zarr"
        return GridSource(location.name, variables, request, kind)


def open_object(data: Any, request: Request) -> Source:
    if hasattr(data, "data_vars"):
        name, held, own = "the xarray Dataset", dict(data.variables), list(data.data_vars)
    elif hasattr(data, "dims"):
        key = getattr(data, "name", None) or "data"
        labels = data.coords.variables if hasattr(data, "coords") else {}
        key = key if key not in labels else f"{key} values"
        name, own = "the xarray array", [key]
        held = {**labels, key: getattr(data, "variable", data)}
        request = replace(request, dataset=request.dataset or str(key))
    else:
        raise DataError(f"Cannot read rows from a {type(data).__name__}. Give a DataArray.")
    return GridSource(name, in_xarray(name, held, own), request, "xarray")


class GridSource(Labelled):
    def __init__(
        self, file: str, variables: dict[str, Variable], request: Request, kind: str
    ) -> None:
        self._variables, self._path = variables, grid_roles.choose(variables, request, file)
        self._kind = kind
        self._data = data = variables[self._path]
        if len(set(data.dims)) < len(data.dims):
            raise DataError(f"{data.name} has the dimensions {data.dims}. Give each its own name.")
        matrix = data.source(Request(sample_axis=request.sample_axis, scratch=request.scratch))
        sample = data.dims[request.sample_axis]
        coords = grid_roles.coordinates_of(variables, self._path)
        for variable in coords.values():
            self._check_sizes(variable)

        ids = self._id_variable(coords, sample, request.id_column)
        weights = None if request.weights is None else self._along(request.weights, sample)
        super().__init__(
            matrix,
            self._grid(coords, sample, request.expected),
            None if ids is None else SampleLabels(ids, data),
            None if weights is None else SampleLabels(weights, data),
        )
        self.id_name = request.id_column or sample
        self._unpack = Unpacking(
            data.name, matrix.dtype, data.attrs, filled=data.filled, ranged=data.in_file
        )
        self.dtype = self._unpack.dtype
        times = [dim for dim in data.dims if dim in coords and holds_times(coords[dim])]
        if times and request.sample_axis == 0 and sample not in times:
            axis = data.dims.index(times[0])
            self.notes += (
                f"The samples of {self.name} run along {sample!r}; "
                f"--sample-axis {axis} takes them along {times[0]!r}.",
            )

    def _values(self, part: Part, rows: int) -> Iterator[Any]:
        if not self._unpack.changes_values:
            yield from super()._values(part, rows)
            return
        buffer = np.empty((min(rows, part.rows), self.features.count), self.dtype)
        for stored in super()._values(part, rows):
            dense = stored if isinstance(stored, np.ndarray) else stored.toarray()
            yield self._unpack(dense, buffer[: len(dense)])

    def reader_bytes(self, rows: int) -> int:
        cells = min(rows, self.n_rows) * self.features.count
        return super().reader_bytes(rows) + self._unpack.working_bytes(cells)

    def feature_array(self, name: str) -> NDArray[Any]:
        variable = self._other(name, self.features.dims)
        dims = grid_roles.axes(variable, self._data)
        # A mask is often stored with a time axis of length one.
        spare = tuple(
            axis
            for axis, dim in enumerate(dims)
            if dim not in self.features.dims and variable.shape[axis] == 1
        )
        kept = tuple(dim for axis, dim in enumerate(dims) if axis not in spare)
        if not set(kept) <= set(self.features.dims):
            raise DataError(
                f"{variable.name} has the dimensions {variable.dims}, and the features of "
                f"{self.name} have {self.features.dims}. Name a variable on that grid."
            )
        self._check_sizes(variable, self.features.dims)
        values = decoded(variable, self._data).squeeze(spare)
        return self.features.spread(Coordinate(kept, values))

    def describe(self) -> dict[str, Any]:
        paths = dict.fromkeys([*grid_roles.data_variables(self._variables), self._path])
        return {
            **self._matrix.describe(),
            "format": self._kind,
            "dataset": self._path,
            "units": str(self._data.attrs.get("units", "")),
            "coordinates": list(self.features.coords),
            "variables": {path: self._variables[path].sizes for path in paths},
        }

    def _grid(
        self, coords: dict[str, Variable], sample: str, expected: Features | None
    ) -> Features:
        sizes = {dim: size for dim, size in self._data.sizes.items() if dim != sample}
        if not sizes:
            return Features((1,))
        # A forecast's starting time says when its samples were made, not where its features are.
        along_time = sample in coords and holds_times(coords[sample])
        known = {} if expected is None else expected.coords
        labels = {
            key: coordinate(variable, self._data, known.get(key))
            for key, variable in coords.items()
            if sample not in variable.dims
            and not (along_time and not variable.dims and holds_times(variable))
        }
        units = str(self._data.attrs.get("units", "")) or None
        return Features(tuple(sizes.values()), dims=tuple(sizes), coords=labels, units=units)

    def _id_variable(
        self, coords: dict[str, Variable], sample: str, wanted: str | None
    ) -> Variable | None:
        if wanted is not None:
            return self._along(wanted, sample)
        along = {k: v for k, v in coords.items() if grid_roles.axes(v, self._data) == (sample,)}
        named = [v for v in along.values() if "cf_role" in v.attrs or holds_times(v)]
        return along.get(sample, named[0] if len(named) == 1 else None)

    def _along(self, name: str, sample: str) -> Variable:
        variable = self._other(name, (sample,))
        if grid_roles.axes(variable, self._data) != (sample,):
            raise DataError(
                f"{variable.name} has the dimensions {variable.dims}. "
                f"Name a variable that runs along {sample!r} alone."
            )
        return variable

    def _other(self, name: str, dims: tuple[str, ...]) -> Variable:
        """One that names no dimensions, as in plain HDF5, takes `dims` if it has their shape."""
        path = grid_roles.nearest(self._variables, name, self._path)
        if path is None:
            raise DataError(
                f"There is no variable {name!r} beside {self._data.name}. "
                f"The variables are {listed(self._variables, 20)}."
            )
        variable = self._variables[path]
        fits = variable.shape == tuple(self._data.sizes[dim] for dim in dims)
        return replace(variable, dims=dims) if fits and not variable.names_dims else variable

    def _check_sizes(self, variable: Variable, dims: tuple[str, ...] | None = None) -> None:
        for dim, size in variable.sizes.items():
            if dim in (dims or self._data.dims) and size != self._data.sizes[dim]:
                raise DataError(
                    f"{self._data.name} has {self._data.sizes[dim]:,} values along {dim!r}, and "
                    f"{variable.name} has {size:,}. It is unfinished; write it again."
                )
