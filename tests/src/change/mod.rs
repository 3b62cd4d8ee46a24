//! Settings of single key spaces, changes of settings, and the options of training loops.
