//! Reads edge lists.
//!
//! `head` reads the top of a text file, `start` finds its header and first edge, and `layout`
//! chooses the columns. Then threads `parse` the rows, and `collect` joins what they made.

mod banner;
mod collect;
mod comments;
mod counts;
mod delimiter;
mod doubts;
mod evidence;
mod file;
mod foreign;
mod head;
mod layout;
mod matrix;
mod names;
mod options;
mod parse;
mod reader;
mod reverse;
mod row_names;
mod signs;
mod start;
mod text;
mod time;
mod widths;

pub use file::{EdgeFile, FileNodes, ReverseEdges};
pub use options::Direction;
pub use reader::{EdgeFormat, EdgeReader, read_edges};
pub use time::Time;
