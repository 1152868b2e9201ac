//! `ldmatrix`, `stmatrix`, `movmatrix`, `wmma.load` and `wmma.store`. All 32 lanes execute these together.

use lanescope_isa::op::Address;
use lanescope_isa::{Instruction, Lanes, Route, Row, Space, Tile, vectorized};

use super::access::spaces;
use super::fault::Execution;
use super::regions::Request;
use super::warp::RunningWarp;
use super::window::{AddressRows, Quads};
use crate::events::{AsyncOperation, Observer, Site};
use crate::memory;

/// Views four registers' worth of data as 32 matrix rows of 16 bytes, one for each lane that gives an address.
fn matrix_rows(registers: &mut [Row; 4]) -> &mut Quads {
    bytemuck::cast_mut(registers)
}

impl<O: Observer> RunningWarp<'_, O> {
    pub(super) fn load_matrix(&mut self, site: Site, address: Address, route: &Route) -> Execution<()> {
        vectorized(
            #[inline(always)]
            || {
                let addresses = self.warp.address_rows(self.grid, &site.instruction.inputs, address);
                self.read_matrices(site, address, &addresses, route, None)
            },
        )
    }

    /// Fills the instruction's outputs with the matrices whose rows lie at these addresses.
    #[inline(always)]
    pub(super) fn read_matrices(
        &mut self,
        site: Site,
        via: Address,
        addresses: &AddressRows,
        route: &Route,
        operation: Option<&AsyncOperation>,
    ) -> Execution<()> {
        let request = Request::reading(via, 16).in_shared().by(operation);
        let lanes = route.address_lanes();
        let spaces = spaces!(self);
        let Some(region) = spaces.only_region(site, request, addresses, lanes).filter(|_| !route.moves_bytes()) else {
            return self.read_any_matrices(site, request, addresses, route);
        };
        let window = spaces.open(site, request, &region, addresses, lanes, &mut self.cluster.observer);
        for (matrix, &slot) in site.instruction.outputs.iter().enumerate() {
            self.warp.registers[slot] = route.apply_to_one(window.read_matrix(matrix));
        }
        Ok(())
    }

    /// Also takes rows that lie in several variables, and routes that move single bytes.
    #[inline(never)]
    fn read_any_matrices(
        &mut self,
        site: Site,
        request: Request,
        addresses: &AddressRows,
        route: &Route,
    ) -> Execution<()> {
        let mut rows = [Row::ZERO; 4];
        let lanes = route.address_lanes();
        spaces!(self).for_each_window(site, request, addresses, lanes, &mut self.cluster.observer, |window| {
            window.read_quads(16, matrix_rows(&mut rows))
        })?;
        route.apply(&mut rows);
        self.warp.registers.assign(&site.instruction.outputs, &rows, Lanes::ALL);
        Ok(())
    }

    pub(super) fn store_matrix(&mut self, site: Site, address: Address, route: &Route) -> Execution<()> {
        let inputs = &site.instruction.inputs;
        let mut rows = [Row::ZERO; 4];
        for (row, &slot) in rows.iter_mut().zip(site.instruction.operands().data) {
            *row = self.warp.registers[slot];
        }
        route.apply(&mut rows);
        let rows = *matrix_rows(&mut rows);
        let data = |lane: usize| memory::joined(rows[lane]);
        let addresses = self.warp.address_rows(self.grid, inputs, address);
        let request = Request::reading(address, 16).storing(&data).in_shared();
        spaces!(self).for_each_window(
            site,
            request,
            &addresses,
            route.address_lanes(),
            &mut self.cluster.observer,
            |window| window.in_lane_order(|lane| window.write_quad(lane, 16, rows[lane])),
        )?;
        self.wrote_to(Space::Shared);
        Ok(())
    }

    pub(super) fn move_matrix(&mut self, site: Site, route: &Route) {
        let mut rows = [self.warp.registers[site.instruction.inputs[0]]; 4];
        route.apply(&mut rows);
        self.warp.registers[site.instruction.outputs[0]] = rows[0];
    }

    /// Loads a fragment if the instruction has outputs, and else stores one.
    pub(super) fn wmma_load_or_store(&mut self, site: Site, address: Address, tile: &Tile) -> Execution<()> {
        let Instruction { outputs, inputs, .. } = site.instruction;
        let spaces = spaces!(self);
        let writes = outputs.is_empty();
        let starts = self.warp.addresses(self.grid, inputs, address);
        let registers = &mut self.warp.registers;
        let strides = registers[site.instruction.operands().stride[0]].0;
        let located = |access| {
            let mut addresses = starts;
            tile.locate(access, &mut addresses, &strides);
            AddressRows::from_fn(|lane| addresses[lane])
        };
        let space = if address.space == Space::Generic { Space::of(starts[0]) } else { address.space };
        // The machine code's wider requests are checked for bounds and alignment, but move no data.
        if space == Space::Shared {
            for access in &tile.shared_requests {
                let request = Request { writes, ..Request::reading(address, access.bytes) };
                spaces.for_each_window(site, request, &located(access), access.lanes(), &mut (), |_| {})?;
            }
        }

        let mut fragment = [Row::ZERO; 8];
        for (row, &slot) in fragment.iter_mut().zip(site.instruction.operands().data) {
            *row = registers[slot];
        }
        let stored = fragment;
        for (index, access) in tile.moves.iter().enumerate() {
            let addresses = located(access);
            let bytes = access.bytes.min(4);
            let position = index * access.bytes;
            let rows = &stored[position / 4..][..access.bytes.div_ceil(4)];
            let data =
                |lane| rows.iter().rfold(0, |value, row| value << 32 | u128::from(row[lane])) >> (8 * (position % 4));
            let request = Request { writes, position, ..Request::reading(address, access.bytes).storing(&data) };
            spaces.for_each_window(site, request, &addresses, Lanes::ALL, &mut self.cluster.observer, |window| {
                for skip in (0..access.bytes).step_by(4) {
                    let position = position + skip;
                    let row = &mut fragment[position / 4];
                    let shift = 8 * (position % 4);
                    if writes {
                        window.write_row(skip, access.bytes, bytes, &Row::from_fn(|lane| row[lane] >> shift));
                    } else {
                        let mut part = Row::ZERO;
                        window.read_row(skip, bytes, &mut part);
                        *row = Row::from_fn(|lane| row[lane] | part[lane] << shift);
                    }
                }
            })?;
        }
        for (&slot, row) in outputs.iter().zip(&fragment) {
            registers[slot] = *row;
        }
        self.cluster.observer.tile(site, space, &starts, tile, &strides);
        if writes {
            self.wrote_to(space);
        }
        Ok(())
    }
}
