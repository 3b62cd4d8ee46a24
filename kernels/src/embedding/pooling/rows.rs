//! Finds and lists the rows of a window.

use super::task::{Context, Kind, Task, Window};
use crate::arch::math::anew;
use crate::embedding::bags::Verdict;
use crate::embedding::row::{Row, quad};
use crate::embedding::serving::Served;
use crate::embedding::table::Space;
use crate::{Local, Ptr, Steps, Warp, unroll};

/// How a launch finds rows.
pub(super) struct Finder<F> {
    /// Null, or the rows, which have been found. Then there are no keys.
    pub found: Ptr<Row>,
    /// The number of the launch, if it adds keys.
    pub launch: Option<u32>,
    /// The version to read, if the table is a read-only one.
    pub served: Option<Served>,
    /// Gives the row of `(space_index, space, position, key)` where a [glance] does not. The whole warp
    /// calls it, some lanes without a key.
    ///
    /// [glance]: crate::embedding::index::Pair::glance
    pub find: F,
}

impl<W: Warp, const ALIGNED: bool, const BITS: u32> Task<'_, W, ALIGNED, BITS> {
    /// Lists the rows, and keeps what the push needs. Returns false if a row is pending.
    #[inline(always)]
    pub unsafe fn list_rows(
        &self,
        finder: &Finder<impl Fn(u32, &Space, u32, Option<u64>) -> Row>,
    ) -> bool {
        // SAFETY: the window lies in the slot, and only one window keeps each position.
        unsafe {
            let open = self.glance(finder.found, finder.launch, finder.served);
            self.warp.sync();
            let is_pending = self.find_open(finder, open);
            self.warp.sync();
            self.keep_lines();
            self.list_addresses(finder.served);
            self.warp.sync();
            !is_pending
        }
    }

    /// Each key waits in the place of its row's address.
    #[inline(always)]
    fn keys(&self) -> Local<u64> {
        self.scratch.anew().cast()
    }

    /// Each row waits in the place of its scale.
    #[inline(always)]
    unsafe fn rows(&self) -> Local<Row> {
        // SAFETY: our caller has a task.
        self.terms(unsafe { self.context() }.space.shape).scales().cast()
    }

    /// Whether this is the one window that keeps its positions for the push.
    #[inline(always)]
    unsafe fn keeps(&self) -> bool {
        // SAFETY: our caller has a window.
        unsafe {
            (self.window().kind == Kind::Kept) | (self.context().bags.verdict != Verdict::Bad)
        }
    }

    /// Reads and keeps the keys, and glances at the index for four of them at once. That finds most
    /// rows. It lists the terms that are still open, and returns their number.
    #[inline(always)]
    unsafe fn glance(&self, found: Ptr<Row>, launch: Option<u32>, served: Option<Served>) -> u32 {
        let (warp, lookup, mut open) = (self.warp, self.lookup, 0);
        // SAFETY: the window lies in the slot, and the scratch has room for whole rounds.
        unsafe {
            let (Context { slot, index, .. }, Window { start, len, .. }) =
                (self.context(), self.window());
            if W::LANES == 1 && found.is_null() {
                for position in start..start + len {
                    index.prefetch(slot.space, lookup.keys.read(position));
                }
            }
            for base in Steps::new(0, len, 4 * W::LANES) {
                let term = |k: usize| base + k as u32 * W::LANES + warp.lane();
                // A lane beyond the end takes the last position, which costs less than leaving it out.
                let position = |k: usize| start + term(k).min(len - 1);
                let rows = if found.is_null() {
                    let keys = quad(|k| lookup.keys.once().read(position(k)));
                    let is_kept = !lookup.kept_keys.is_null() && self.keeps();
                    unroll!(k < 4 => {
                        self.keys().write(term(k), keys[k]);
                        if is_kept && term(k) < len {
                            lookup.kept_keys.once().write(start + term(k), keys[k]);
                        }
                    });
                    let slots = quad(|k| index.first_slots(slot.space, keys[k]));
                    quad(|k| {
                        let (Context { slot, space, .. }, key) =
                            (self.context(), self.keys().read(term(k)));
                        if space.is_padding(key) {
                            Row::PADDING
                        } else if let Some(served) = served {
                            served.sight.glance(slots[k], slot.space, key)
                        } else {
                            slots[k].glance(slot.space, key, launch)
                        }
                    })
                } else {
                    quad(|k| found.read(position(k)))
                };
                let (len, is_bad) =
                    (self.window().len, self.context().bags.verdict == Verdict::Bad);
                unroll!(k < 4 => {
                    let is_open = (term(k) < len) & ((rows[k] == Row::PENDING) | is_bad);
                    let ballot = warp.ballot(is_open);
                    self.rows().write(term(k), rows[k]);
                    if is_open {
                        self.open_terms().write(open + warp.rank(ballot), term(k) as u8);
                    }
                    open += ballot.count_ones();
                });
            }
        }
        open
    }

    /// Finds the rows of the open terms, and takes theirs from positions of a bad slot for which
    /// the search finds no bag. Returns whether any is still pending.
    #[inline(always)]
    unsafe fn find_open(
        &self,
        finder: &Finder<impl Fn(u32, &Space, u32, Option<u64>) -> Row>,
        open: u32,
    ) -> bool {
        let (warp, mut is_pending) = (self.warp, false);
        // SAFETY: the window lies in the slot, and a pending row has a key.
        unsafe {
            for base in Steps::new(0, open, W::LANES) {
                let (Context { slot, space, bags, .. }, window) = (self.context(), self.window());
                let is_open = || anew(base) + warp.lane() < open;
                let term = u32::from(self.open_terms().read((base + warp.lane()).min(open - 1)));
                let position = window.start + term;
                let mut row = if is_open() { self.rows().read(term) } else { Row::MISSING };
                if bags.verdict == Verdict::Bad && is_open() {
                    match bags.search(position) {
                        Some(line) if window.kind == Kind::Kept && !bags.lines.is_null() => {
                            bags.lines.write(position, line)
                        }
                        Some(_) => {}
                        None => row = Row::MISSING,
                    }
                }
                let key = (Row(anew(row.0)) == Row::PENDING).then_some(self.keys().read(term));
                let found = (finder.find)(slot.space, &space, position, key);
                row = if key.is_some() { found } else { row };
                if is_open() {
                    self.rows().write(term, row);
                }
                is_pending |= row == Row::PENDING;
            }
        }
        warp.any(is_pending)
    }

    /// Keeps each position's line, if the push needs it.
    #[inline(always)]
    unsafe fn keep_lines(&self) {
        // SAFETY: the window lies in the slot, and its bounds are listed.
        unsafe {
            let (Context { bags, first, .. }, Window { start, len, line, count, .. }) =
                (self.context(), self.window());
            if bags.lines.is_null() || bags.verdict == Verdict::Bad {
                return;
            }
            for position in Steps::new(start + self.warp.lane(), start + len, W::LANES) {
                let before =
                    self.bounds(line - first + 1).partition_point(count, |end| end <= position);
                bags.lines.write(position, line + before);
            }
        }
    }

    /// Keeps the rows, and turns them into terms.
    #[inline(always)]
    unsafe fn list_addresses(&self, served: Option<Served>) {
        let (pooling, kept) = (self.pooling, self.lookup.rows);
        // SAFETY: the window lies in the slot, and a real row in its pool.
        unsafe {
            let (Context { space, arrays, .. }, Window { start, len, .. }) =
                (self.context(), self.window());
            let (terms, is_kept) = (self.terms(space.shape), !kept.is_null() && self.keeps());
            for term in Steps::new(self.warp.lane(), len, W::LANES) {
                let row = self.rows().read(term);
                let values = match served {
                    Some(served) => served.values(arrays, space.shape, row),
                    None => arrays.values(space.shape, row),
                };
                if is_kept {
                    kept.write(start + term, row);
                }
                if W::LANES == 1 && row.exists() {
                    values.prefetch();
                }
                let none = if row == Row::PADDING { pooling.padding() } else { pooling.zeros };
                terms.addresses().write(term, if row.exists() { values } else { none });
                if terms.is_scaled {
                    terms.scales().write(
                        term,
                        if row.exists() { pooling.bags.weights.read(start + term) } else { 0.0 },
                    );
                }
            }
        }
    }
}
