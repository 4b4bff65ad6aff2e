//! `HIPSHARE_TRACE` and `hipshare trace`, on the back end that `HIPSHARE_BACKEND` names.

mod files;
mod programs;
mod rust;
mod timeline;
