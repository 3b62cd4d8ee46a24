//! Tables that evict by themselves, and exports in bounded memory.

mod export;
