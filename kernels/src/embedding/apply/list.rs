//! Lists the gradients and the runs of a piece in a warp's scratch.

use core::mem::offset_of;

use super::Apply;
use super::scratch::{Context, Run, Scratch};
use crate::embedding::accessor::Accessor;
use crate::embedding::gradients::GroupGradients;
use crate::embedding::pieces::Piece;
use crate::embedding::row::{Format, Row, quad};
use crate::embedding::sum::{TERMS, Terms};
use crate::{Ptr, Steps, Warp, field, unroll};

impl<A: Accessor, const SMALL: bool, const ROW_WISE: bool> Apply<A, SMALL, ROW_WISE> {
    /// Fills the scratch for piece number `at`. Returns its gradients, the number of its runs, and
    /// whether every gradient starts at a quad's boundary.
    #[inline(always)]
    pub(super) unsafe fn list<W: Warp>(
        &self,
        warp: W,
        scratch: Scratch,
        at: u32,
    ) -> (Terms, u32, bool) {
        let Self { table, entries, .. } = self;
        // SAFETY: the piece is listed, with at most `TERMS` entries and `RUNS` runs.
        unsafe {
            let piece: Piece = self.pieces.list.at(at).load16();
            let space_index = field!(entries.groups.at(piece.slot()), space).get();
            let (space, gradients) = (table.spaces.at(space_index), entries.of_group(piece.slot()));
            let (format, is_scaled) = (entries.gradients.format, gradients.is_scaled());
            let terms = Terms { format, is_scaled, counters: A::COUNTERS, ..Terms::new(scratch.0) };
            let pool = table.pools.at(field!(space, pool).get());
            warp.sync();
            let (runs, address_bits) = match piece.size() <= W::LANES {
                true => self.list_entries::<W, 1>(warp, scratch, piece, &gradients),
                false => self.list_entries::<W, 4>(warp, scratch, piece, &gradients),
            };
            warp.fetch(scratch.in_context(offset_of!(Context, space)), space);
            warp.fetch(scratch.in_context(offset_of!(Context, arrays)), field!(pool, arrays));
            if warp.lane() == 0 {
                scratch.in_context(offset_of!(Context, piece)).set(piece);
                scratch.in_context(offset_of!(Context, at)).set([at, space_index]);
            }
            warp.sync();
            self.complete_runs(warp, scratch, runs);
            warp.sync();
            (terms, runs, SMALL || !warp.any(address_bits % (4 * format.bytes()) != 0))
        }
    }

    /// Lists the gradients, and the start of each run. A lane has `EACH` entries in flight. Returns the
    /// number of runs, and the low bits of this lane's addresses.
    #[inline(always)]
    unsafe fn list_entries<W: Warp, const EACH: usize>(
        &self,
        warp: W,
        scratch: Scratch,
        piece: Piece,
        gradients: &GroupGradients,
    ) -> (u32, u32) {
        let (sorted, len, terms) = (self.sorted, piece.size(), Terms::new(scratch.0));
        let (mut runs, mut address_bits, mut before) = (0, 0, Row::MISSING.0);
        // SAFETY: the piece's entries are sorted, and one with a real row has a gradient.
        unsafe {
            for base in Steps::new(0, len, EACH as u32 * W::LANES) {
                let term = |k: usize| base + k as u32 * W::LANES + warp.lane();
                let at = quad(|k| piece.start + term(k % EACH).min(len - 1));
                let (entries, rows) =
                    (quad(|k| sorted.origin(at[k])), quad(|k| Row(sorted.keys.read(at[k]))));
                let sources = gradients.find_four(entries, quad(|k| k < EACH && rows[k].exists()));
                unroll!(k < 4 => {
                    if k < EACH {
                        terms.addresses().write(term(k), sources[k].0);
                        terms.scales().write(term(k), sources[k].1);
                        address_bits |= sources[k].0.address() as u32;
                    }
                    if k < EACH && W::LANES == 1 {
                        sources[k].0.prefetch();
                    }
                    if k < EACH && (piece.count == 0 || base + k as u32 == 0) {
                        // The first lane compares with the last of the round before.
                        let passed = if warp.lane() + 1 == W::LANES { before } else { rows[k].0 };
                        let is_new = rows[k].0 != warp.shuffle(passed, warp.lane().wrapping_sub(1));
                        let ballot = warp.ballot((term(k) == 0) | is_new);
                        if (term(k) == 0) | is_new {
                            let run = Run { row: rows[k], entry: entries[k], start: term(k), end: len };
                            scratch.runs().at(runs + warp.rank(ballot)).store16(run);
                        }
                        (runs, before) = (runs + ballot.count_ones(), rows[k].0);
                    }
                });
            }
        }
        (runs, address_bits)
    }

    /// Gives each run its end, the first entry of all its pieces, and its noise.
    #[inline(always)]
    unsafe fn complete_runs<W: Warp>(&self, warp: W, scratch: Scratch, runs: u32) {
        // SAFETY: a lane writes only fields of its own run that no other reads.
        unsafe {
            let Context { space, arrays, piece, space_index, .. } = scratch.context();
            for index in Steps::new(warp.lane(), runs, W::LANES) {
                let word = |index: u32, offset: usize| {
                    scratch.runs().at(index).cast::<u32>().at(offset / 4)
                };
                let (entry, row) = (word(index, offset_of!(Run, entry)), Row(word(index, 0).get()));
                if index + 1 < runs {
                    word(index, offset_of!(Run, end))
                        .set(word(index + 1, offset_of!(Run, start)).get());
                }
                if piece.index > 0 {
                    entry.set(self.sorted.origin(piece.start - piece.index * TERMS));
                }
                if space.shape.format != Format::F32 {
                    let random =
                        self.table.random_for(space_index, self.entries.keys.read(entry.get()));
                    scratch
                        .noise()
                        .write(index, random.branch(field!(self.table.header, clock).get().steps));
                }
                if W::LANES == 1 && A::READS_ROWS && row.exists() {
                    prefetch(arrays.values(space.shape, row), space.shape.value_bytes());
                    prefetch(arrays.state(space.shape, row).cast(), 4 * space.shape.state_words);
                }
            }
        }
    }
}

/// Starts fetching a range into a CPU's cache.
#[inline(always)]
unsafe fn prefetch(start: Ptr<u8>, bytes: u32) {
    // SAFETY: the offset lies within the caller's range.
    Steps::new(0, bytes, 64).for_each(|offset| unsafe { start.at(offset).prefetch() });
}
