from django.db import models


class Vote(models.Model):
    choice = models.SlugField()
