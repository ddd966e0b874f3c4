//! A store in a bucket of S3, or of a server that speaks its protocol. The crate `object_store` builds and signs the
//! requests.

mod failure;
#[cfg(test)]
mod tests;
mod transport;

use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, PutOptions, RetryConfig};
use reqwest::Url;

use super::ObjectInfo;
use super::backend::{Backend, Download, Listing, Page, Response};
use super::error::Cause;
use crate::settings::S3Settings;
use failure::{cause_of, cause_of_missing_credentials};
use transport::{Transport, is_on_this_machine};

/// These variables say where the credentials of a role come from.
const ROLE_VARIABLES: [(&str, AmazonS3ConfigKey); 8] = [
    ("AWS_WEB_IDENTITY_TOKEN_FILE", AmazonS3ConfigKey::WebIdentityTokenFile),
    ("AWS_ROLE_ARN", AmazonS3ConfigKey::RoleArn),
    ("AWS_ROLE_SESSION_NAME", AmazonS3ConfigKey::RoleSessionName),
    ("AWS_ENDPOINT_URL_STS", AmazonS3ConfigKey::StsEndpoint),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", AmazonS3ConfigKey::ContainerCredentialsRelativeUri),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", AmazonS3ConfigKey::ContainerCredentialsFullUri),
    ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", AmazonS3ConfigKey::ContainerAuthorizationTokenFile),
    ("AWS_EC2_METADATA_SERVICE_ENDPOINT", AmazonS3ConfigKey::MetadataEndpoint),
];

pub struct S3Backend {
    bucket: AmazonS3,
    /// This comes before every key. It is empty or ends with a slash.
    prefix: String,
}

impl S3Backend {
    /// This reads the CAs from the disk, and sends no request.
    pub fn new(bucket: &str, prefix: &str, settings: &S3Settings) -> Result<Self, Cause> {
        let url = bucket_url(bucket, settings)?;
        // A signed payload costs a pass of SHA-256. It only adds something if the bytes can be changed on their way.
        let is_payload_protected = url.scheme() == "https" || is_on_this_machine(&url);

        let builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(&settings.region)
            // With this option the crate takes the endpoint for the bucket's URL, whichever style that URL has.
            .with_virtual_hosted_style_request(true)
            .with_endpoint(url.as_str().trim_end_matches('/'))
            .with_unsigned_payload(is_payload_protected)
            // The store's client retries, within the request's deadline.
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_http_connector(Transport::new(&url, settings)?);
        let bucket = with_credentials(builder, settings).build().map_err(cause_of)?;

        let prefix = if prefix.is_empty() { String::new() } else { format!("{prefix}/") };
        Ok(Self { bucket, prefix })
    }

    fn path(&self, key: &str) -> Result<Path, Cause> {
        Path::parse(format!("{}{key}", self.prefix)).map_err(|_| Cause::Other(format!("{key:?} is not a valid key")))
    }

    /// Returns the bucket once there are credentials for it. The crate keeps them until they expire. Asking for them
    /// first tells a failure of their source from a failure of the store.
    async fn bucket(&self) -> Result<&AmazonS3, Cause> {
        self.bucket.credentials().get_credential().await.map_err(cause_of_missing_credentials)?;
        Ok(&self.bucket)
    }
}

impl Backend for S3Backend {
    fn put<'a>(&'a self, key: &'a str, content: Bytes) -> Response<'a, ()> {
        Box::pin(async move {
            let path = self.path(key)?;
            self.bucket().await?.put_opts(&path, content.into(), PutOptions::default()).await.map_err(cause_of)?;
            Ok(())
        })
    }

    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> Response<'a, Download> {
        Box::pin(async move {
            let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
            let result = self.bucket().await?.get_opts(&self.path(key)?, options).await.map_err(cause_of)?;
            let size = result.range.end - result.range.start;
            Ok(Download { size, chunks: result.into_stream().map_err(cause_of).boxed() })
        })
    }

    fn list<'a>(&'a self, listing: &'a Listing, token: Option<String>) -> Response<'a, Page> {
        Box::pin(async move {
            let prefix = format!("{}{}", self.prefix, listing.prefix);
            let offset = listing.after.as_ref().map(|after| format!("{}{after}", self.prefix));
            let options = PaginatedListOptions { offset, page_token: token, ..PaginatedListOptions::default() };
            let page = self.bucket().await?.list_paginated(Some(&prefix), options).await.map_err(cause_of)?;

            let objects = page.result.objects.iter().filter_map(|object| {
                let key = object.location.as_ref().strip_prefix(&self.prefix)?;
                Some(ObjectInfo { key: key.to_owned(), size: object.size })
            });
            // Some stores end a listing with an empty token.
            Ok(Page { objects: objects.collect(), next_token: page.page_token.filter(|token| !token.is_empty()) })
        })
    }

    fn delete<'a>(&'a self, keys: &'a [String]) -> Response<'a, ()> {
        Box::pin(async move {
            let paths = keys.iter().map(|key| self.path(key)).collect::<Result<Vec<_>, _>>()?;
            let mut results = self.bucket().await?.delete_stream(stream::iter(paths).map(Ok).boxed());
            while let Some(result) = results.next().await {
                if let Err(cause) = result.map_err(cause_of)
                    && cause != Cause::NotFound
                {
                    return Err(cause);
                }
            }
            Ok(())
        })
    }
}

/// Returns the URL to which keys are appended.
fn bucket_url(bucket: &str, settings: &S3Settings) -> Result<Url, Cause> {
    let region = &settings.region;
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let endpoint = settings.endpoint.clone().unwrap_or_else(|| format!("https://s3.{region}.{domain}"));

    let url = if settings.uses_path_style {
        format!("{endpoint}/{bucket}")
    } else {
        endpoint.replacen("://", &format!("://{bucket}."), 1)
    };
    Url::parse(&url).map_err(|_| {
        Cause::Other(format!(
            "{url} is not a valid URL; check remote.storage.s3.endpoint and remote.storage.s3.addressing.style"
        ))
    })
}

fn with_credentials(mut builder: AmazonS3Builder, settings: &S3Settings) -> AmazonS3Builder {
    if let Some(key) = &settings.access_key {
        if let Some(token) = &key.session_token {
            builder = builder.with_token(&token.0);
        }
        return builder.with_access_key_id(&key.id).with_secret_access_key(&key.secret.0);
    }

    for (variable, option) in ROLE_VARIABLES {
        if let Some(value) = settings.variables.get(variable) {
            builder = builder.with_config(option, value);
        }
    }
    builder
}
