//! Modules that are built apart, and that the program meets only at run time.

mod broken;
mod examples;
mod shelf;
