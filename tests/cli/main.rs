//! The program, run as a user runs it. One module for each topic.

mod check;
mod cuda;
mod devices;
mod docs;
mod examples;
mod files;
mod floors;
mod import;
mod init;
mod live;
mod llm;
mod pack;
mod pieces;
mod plan;
mod real_models;
mod run;
mod stub_driver;
mod support;
mod sweep;
mod traces;
mod validate;
