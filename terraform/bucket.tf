resource "aws_s3_bucket" "results" {
  bucket_prefix = "${local.name}-"
}

resource "aws_s3_bucket_public_access_block" "results" {
  bucket                  = aws_s3_bucket.results.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_lifecycle_configuration" "results" {
  bucket = aws_s3_bucket.results.id

  rule {
    id     = "expire"
    status = "Enabled"
    filter {
      prefix = "analysis/"
    }
    expiration {
      days = var.retention_days
    }
    abort_incomplete_multipart_upload {
      days_after_initiation = 1
    }
  }
}

resource "aws_s3_bucket_policy" "readers" {
  count  = length(var.result_readers) > 0 ? 1 : 0
  bucket = aws_s3_bucket.results.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { AWS = var.result_readers }
      Action    = "s3:GetObject"
      Resource  = "${aws_s3_bucket.results.arn}/analysis/*"
    }]
  })
}

# The zip is near Lambda's limit for a direct upload, so it goes through the bucket.
resource "aws_s3_object" "package" {
  bucket = aws_s3_bucket.results.id
  key    = "packages/${filesha256(var.package)}.zip"
  source = var.package
}
