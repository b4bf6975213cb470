//! The black-box tests, in one binary so that they link once.

mod api;
mod bad_input;
mod cancels;
mod children;
mod playbook;
mod retries;
mod timeouts;
