//! Lists the objects below a folder. object_store fails a whole page for one key that is no valid path, such as
//! `a//b.csv`, so the listing steps around such keys.

use futures::TryStreamExt;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::{ObjectMeta, path};

use super::{Folder, causes};
use crate::error::{Error, Result, printable};

const PAGE: usize = 1000;

pub enum Listed {
    Object(ObjectMeta),
    /// An object whose key is not a valid path, and so cannot be read. The key is relative to the folder.
    Unaddressable(String),
}

impl Folder {
    pub async fn list(&self, mut found: impl FnMut(Listed)) -> Result<()> {
        let mut objects = self.store.list(Some(&self.prefix));
        let mut last = None;
        loop {
            match (objects.try_next().await, &self.pages) {
                (Ok(None), _) => return Ok(()),
                (Ok(Some(object)), _) => {
                    last = Some(object.location.to_string());
                    found(Listed::Object(object));
                }
                (Err(error), Some(pages)) if invalid_key(&error).is_some() => {
                    return self.list_in_small_pages(&**pages, last, found).await;
                }
                (Err(error), _) => return Err(self.explain(&error)),
            }
        }
    }

    /// Lists the objects after `offset`. A page that fails is halved until the invalid key is alone in it, and the
    /// listing then goes on after that key.
    async fn list_in_small_pages(
        &self,
        store: &dyn PaginatedListStore,
        mut offset: Option<String>,
        mut found: impl FnMut(Listed),
    ) -> Result<()> {
        let prefix = if self.prefix.as_ref().is_empty() { String::new() } else { format!("{}/", self.prefix) };
        let mut size = PAGE / 2;
        let mut page_token = None;
        let mut last_invalid = String::new();
        loop {
            let options = PaginatedListOptions {
                offset: offset.clone(),
                page_token: page_token.clone(),
                max_keys: Some(size),
                ..Default::default()
            };
            match store.list_paginated(Some(&prefix), options).await {
                Ok(page) => {
                    page.result.objects.into_iter().map(Listed::Object).for_each(&mut found);
                    let Some(next) = page.page_token else { return Ok(()) };
                    (offset, page_token, size) = (None, Some(next), PAGE.min(2 * size));
                }
                Err(error) => match invalid_key(&error) {
                    None => return Err(self.explain(&error)),
                    Some(_) if size > 1 => size /= 2,
                    // Keys are listed in order, so this store has ignored where the listing was to start.
                    Some(key) if key <= last_invalid => {
                        let key = printable(&key);
                        return Err(Error::fatal(format!(
                            "{} cannot be listed past the key `{key}`; rename that object",
                            self.location
                        )));
                    }
                    Some(key) => {
                        last_invalid.clone_from(&key);
                        found(Listed::Unaddressable(key.strip_prefix(&prefix).unwrap_or(&key).to_owned()));
                        (offset, page_token) = (Some(key), None);
                    }
                },
            }
        }
    }
}

fn invalid_key(error: &object_store::Error) -> Option<String> {
    causes(error).find_map(|cause| match cause.downcast_ref()? {
        path::Error::EmptySegment { path } | path::Error::BadSegment { path, .. } => Some(path.clone()),
        _ => None,
    })
}
