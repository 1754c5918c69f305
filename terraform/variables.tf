variable "environment" {
  description = "Such as staging or production. It is part of every name."
  type        = string
}

variable "source_prefixes" {
  description = "The s3:// or https:// folders that a layer's source_uri may be in"
  type        = list(string)

  validation {
    condition     = alltrue([for prefix in var.source_prefixes : can(regex("^(s3|https?)://[^/,*]+/([^,*]*/)?$", prefix))])
    error_message = "Each prefix is a URL that ends with a slash, such as s3://gfw-data-lake/."
  }
}

variable "input_prefixes" {
  description = "The folders that a list's uri and input_uri may be in, beside analysis/inputs/ in the results bucket"
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for prefix in var.input_prefixes : can(regex("^(s3|https?)://[^/,*]+/([^,*]*/)?$", prefix))])
    error_message = "Each prefix is a URL that ends with a slash, such as s3://uploads/plots/."
  }
}

variable "package" {
  description = "The zip that holds bootstrap"
  type        = string
}

variable "architecture" {
  description = "What the package was built for: x86_64 or arm64"
  type        = string
  default     = "x86_64"
}

variable "name" {
  description = "The start of every name"
  type        = string
  default     = "quadrat"
}

variable "contract_name" {
  description = "The service's name in the path of the SSM parameter that the Data API reads"
  type        = string
  default     = "gfw-raster-analysis-lambda"
}

variable "geostore_url" {
  description = "The geostore's find-by-ids route. Without one, geostore_ids are refused."
  type        = string
  default     = ""
}

variable "geostore_secret" {
  description = "The secret whose api-key field is the geostore's key"
  type        = string
  default     = "gfw-api/rw-api-key"
}

variable "result_readers" {
  description = "The ARNs of roles that may read results, such as the Data API's, which signs the links"
  type        = list(string)
  default     = []
}

variable "memory_mb" {
  description = "The memory of each function. Lambda gives a core for each 1,769 MB."
  type        = number
  default     = 3008
}

variable "shard_blocks" {
  description = "The most blocks in a shard. A single geometry over more is fanned out."
  type        = number
  default     = 2000
}

variable "max_concurrency" {
  description = "The shards of one list that run at once"
  type        = number
  default     = 100
}

variable "retention_days" {
  description = "How long results and logs are kept. CloudWatch takes 1, 3, 5, 7, 14, 30, 60, 90 and some more."
  type        = number
  default     = 30
}
